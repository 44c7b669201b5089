"""The options of `vehicles`."""

from dataclasses import dataclass, fields

from tiledroads.errors import InputError
from tiledroads.options import SceneOptions, choice, flag, number, numbers, option

_FUZZY = "The fuzzy method"
_MAX_CLUSTERS = 16
_FINEST_M, _COARSEST_M = 0.15, 0.25
"""On a working grid beyond these the detector loses vehicles, and gets their sizes wrong."""


# fmt: off
@dataclass(frozen=True, kw_only=True)
class VehicleOptions(SceneOptions):
    resolution: float = option(
        0.2, number(0.1, 0.3), "METRES", "Imagery",
        "Pixel size of the working grid. The detector was trained at the default.")
    method: str = option(
        "model", choice("model", "fuzzy"), "NAME", "Vehicles",
        "model: a small detector. fuzzy: holes in the road's colour cluster, as published.")
    threshold: float = option(
        0.5, number(0.05, 0.99), "T", "Vehicles",
        "Keep the vehicles of this confidence or more.")
    model: str | None = option(
        None, str, "FILE.onnx", "Vehicles",
        "A detector to use in place of the shipped one.")
    road_distance: float = option(
        12.0, number(0.1, 1000), "METRES", "Vehicles",
        "With --roads, keep the vehicles whose centre is this close to a line.")
    clusters: int = option(
        4, number(2, _MAX_CLUSTERS, whole=True), "C", _FUZZY,
        "How many colour clusters to fit.")
    road_clusters: tuple[int, ...] | None = option(
        None, numbers(_MAX_CLUSTERS), "2,3", _FUZZY,
        "The road clusters, as the summary and the report number them. Default: the likeliest.")
    generations: int = option(
        50, number(0, 10_000, whole=True), "N", _FUZZY,
        "Generations of the genetic algorithm.")
    crossover: float = option(
        0.2, number(0, 1), "CHANCE", _FUZZY,
        "That a pair of parents swap centres.")
    mutation: float = option(
        0.2, number(0, 1), "CHANCE", _FUZZY,
        "That a child's centre is moved.")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        for spec in (spec for spec in fields(self) if spec.metadata["group"] == _FUZZY):
            if self.method != "fuzzy" and getattr(self, spec.name) != spec.default:
                raise InputError(f"{flag(spec.name)} needs --method fuzzy. Add that, or drop it.")
        if self.method == "fuzzy" and self.model:
            raise InputError("--method fuzzy uses no model. Drop --model.")
        if self.method == "model" and not _FINEST_M <= self.resolution <= _COARSEST_M:
            raise InputError(
                f"The detector needs a --resolution from {_FINEST_M} to {_COARSEST_M}. "
                "Drop the option: finer and coarser imagery is resampled to suit it."
            )
        if self.road_clusters and max(self.road_clusters) > self.clusters:
            raise InputError(
                f"There is no cluster {max(self.road_clusters)}: they are numbered from 1 to "
                f"{self.clusters}. A run without --road-clusters lists them."
            )
