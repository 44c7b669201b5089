"""The options of `clusters` and `extract`."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tiledroads.errors import InputError
from tiledroads.model_options import ModelOptions
from tiledroads.options import choice, flag, number, numbers, option, switch, vector

OPERATORS = ("open", "close", "bridge", "clean", "majority", "thicken")
MAX_CLUSTERS = 32
MAX_GAP_M = 200
MAX_STEPS = 16
MAX_STEP_SIZE = 16


def _morphology(value: Any) -> tuple[tuple[str, int], ...]:
    expected = (
        f"none, or up to {MAX_STEPS} of {', '.join(OPERATORS)}, "
        f"each with an optional size from 1 to {MAX_STEP_SIZE}, such as open:1,close:2,clean"
    )
    if isinstance(value, list | tuple):
        value = ",".join(":".join(map(str, s)) if isinstance(s, tuple) else str(s) for s in value)
    words = re.sub(r"\s*:\s*", ":", str(value).lower()).replace(",", " ").split()
    steps = []
    for word in [] if words == ["none"] else words:
        name, size = word.split(":", 1) if ":" in word else (word, "1")
        if name not in OPERATORS or not size.isdecimal() or not 1 <= int(size) <= MAX_STEP_SIZE:
            raise ValueError(expected)
        steps.append((name, int(size)))
    if len(steps) > MAX_STEPS:
        raise ValueError(expected)
    return tuple(steps)


def _gap(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= (gap := float(value)) <= MAX_GAP_M or gap == math.inf:
            return gap
    raise ValueError(f"a number from 0 to {MAX_GAP_M}, or inf with --tree")


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ClusterOptions(ModelOptions):
    """What decides the clusters and their numbers."""

    clusters: int = option(
        6, number(2, MAX_CLUSTERS, whole=True), "C", "Evidence",
        "How many fuzzy colour clusters to fit.")
    fuzziness: float = option(
        2.0, number(1.05, 10), "M", "Evidence",
        "The fuzzifier: near 1, each pixel belongs to one cluster; higher, to several.")
    hints: Any = option(
        None, vector, "VECTOR", "Evidence",
        "Points or lines known to be on roads. They decide which clusters are road.")


@dataclass(frozen=True, kw_only=True)
class RoadOptions(ClusterOptions):
    """Everything that `extract` takes."""

    evidence: str = option(
        "auto", choice("auto", "fcm", "model", "mask"), "KIND", "Evidence",
        "auto: shape model and colour. fcm: colour alone. model: shape alone. "
        "mask: the source is a road mask or probability.")
    road_clusters: tuple[int, ...] | None = option(
        None, numbers(MAX_CLUSTERS), "2,5", "Evidence",
        "The road clusters, numbered as by `tiledroads clusters`. Default: its suggestion.")
    threshold: float = option(
        0.5, number(0.01, 0.99), "T", "Evidence",
        "Evidence above this is road.")
    morphology: tuple[tuple[str, int], ...] | None = option(
        None, _morphology, "STEPS", "Evidence",
        "Any of open:R, close:R, bridge, clean, majority and thicken, in order, or none. "
        "Default: open:1,close:2 for fcm, else none.")
    grid_spacing: float = option(
        8.0, number(2, 64), "METRES", "Network",
        "Distance between the nodes of the starting grid, rounded to two working pixels.")
    max_gap: float = option(
        40.0, _gap, "METRES", "Network",
        "The longest break in a road to bridge. With --tree, inf joins all active nodes.")
    speeds: Any = option(
        None, lambda table: table, "TABLE.csv", "Network",
        "Rows of min_width_m, highway and speed_kph, in place of the assumed ones.")
    tree: bool = option(
        False, switch, "", "Network",
        "Leave the loops out, and so the city blocks: the published method's spanning tree.")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_single_tree and not self.tree:
            raise InputError("--max-gap inf joins all nodes in a tree. Add --tree, or give metres.")
        picks = [flag(key) for key in ("road_clusters", "hints") if getattr(self, key) is not None]
        if picks and self.evidence in ("model", "mask"):
            raise InputError(
                f"--evidence {self.evidence} uses no clusters. "
                f"Drop {picks[0]}, or give --evidence auto or fcm."
            )
        if len(picks) == 2:
            raise InputError("--road-clusters and --hints both pick the road clusters. Drop one.")
        if self.road_clusters and max(self.road_clusters) > self.clusters:
            raise InputError(
                f"--road-clusters names {max(self.road_clusters)}, but clusters are numbered from "
                f"1 to {self.clusters}. `tiledroads clusters` shows them."
            )
        if self.model and self.evidence == "mask":
            raise InputError("--evidence mask uses no model. Drop --model.")

    @property
    def is_single_tree(self) -> bool:
        return self.max_gap == math.inf

    @property
    def steps(self) -> tuple[tuple[str, int], ...]:
        if self.morphology is not None:
            return self.morphology
        return (("open", 1), ("close", 2)) if self.evidence == "fcm" else ()


# fmt: off
@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(RoadOptions):
    truth_width: float = option(
        8.0, number(1, 100), "METRES", "Truth",
        "How wide true centrelines are drawn. Active nodes further off are left out of the RMSE.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ModelOptions):
    minutes: float = option(
        10.0, number(0.05, 7 * 24 * 60), "N", "Training",
        "How long the whole command may take.")
# fmt: on
