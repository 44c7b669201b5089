"""The table of `--zones`: what each district has of roads.

Each step of the join measures its own share, and `Inventory.layer` adds those up.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from tiledroads.geo.vectors.layers import VectorLayer
from tiledroads.jobs.roads.speeds import SpeedTable
from tiledroads.jobs.roads.stitch.classes import CLASSES
from tiledroads.kernels.arrays import Floats, Ints

if TYPE_CHECKING:
    from tiledroads.jobs.zones import Zones

Tally = dict[str, tuple[Ints, Floats]]
"""For each measure, the zones that have any of it, and their (zone, category) amounts."""

_PAVING = ("paved", "unpaved", "paving_unknown")
_ONE_THREAD = threading.Lock()


@dataclass(frozen=True)
class Inventory:
    """Shapes and positions are on the grid."""

    zones: "Zones"
    classes: list[str]

    @classmethod
    def of(cls, zones: "Zones", speeds: SpeedTable | None) -> Self:
        return cls(zones, list(dict.fromkeys(speeds.highway if speeds else CLASSES)))

    def of_ground(self, observed: shapely.Geometry) -> Tally:
        """The ground that had imagery."""
        with self._prepared() as zones:
            return _sparse(observed=zones.areas(observed))

    def of_surface(self, polygons: NDArray[Any]) -> Tally:
        with self._prepared() as zones:
            return _sparse(surface=zones.areas(polygons))

    def of_roads(self, lines: NDArray[Any], edges: pa.Table, junctions: Floats) -> Tally:
        """Lengths by class and paving, length times width, and the number of junctions."""
        paving = np.array(
            [{True: 0, False: 1, None: 2}[x] for x in edges["paved"].to_pylist()], int
        )
        highway = np.array(list(map(self.classes.index, edges["highway"].to_pylist())), int)
        sizes, size = np.unique(edges["width_m"].to_numpy().round(), return_inverse=True)
        with self._prepared() as zones:
            kinds = len(self.classes) * len(_PAVING)
            metres = zones.lengths(lines, highway * len(_PAVING) + paving, kinds)
            by_width = zones.lengths(lines, 2 * size + (paving == 1), 2 * len(sizes))
            counts = zones.counts(junctions)
        paved_and_not = sizes @ by_width.reshape(len(self.zones), len(sizes), 2)
        return _sparse(metres=metres, widths=paved_and_not, junctions=counts)

    def layer(self, tallies: Iterable[Tally]) -> VectorLayer:
        """The zones with their totals."""
        sums: dict[str, Floats] = {}
        for name, (rows, amounts) in (item for tally in tallies for item in tally.items()):
            if name not in sums:
                sums[name] = np.zeros((len(self.zones), amounts.shape[1]))
            sums[name][rows] += amounts
        by_kind = sums["metres"].reshape(len(self.zones), len(self.classes), len(_PAVING))
        # The surface is one layer for all roads, so it is shared out by their lengths and widths.
        paved_share = 1 - sums["widths"][:, 1] / np.maximum(sums["widths"].sum(axis=1), 1e-9)
        totals = {
            "length_m": sums["metres"].sum(axis=1),
            **{f"{name}_m": by_kind[:, at].sum(axis=1) for at, name in enumerate(self.classes)},
            **{f"{name}_m": by_kind[:, :, at].sum(axis=1) for at, name in enumerate(_PAVING)},
            "surface_m2": sums["surface"][:, 0],
            "paved_m2": sums["surface"][:, 0] * paved_share,
        }
        columns: dict[str, Any] = {name: values.round(1) for name, values in totals.items()}
        columns["junctions"] = sums["junctions"][:, 0].astype(np.int64)
        return self.zones.layer(sums["observed"][:, 0], columns)

    @contextmanager
    def _prepared(self) -> Iterator["Zones"]:
        """A prepared polygon is quick to test, but serves one thread and does not pickle as one."""
        with _ONE_THREAD:
            shapely.prepare(self.zones.index.geometries.copy())
            yield self.zones


def _sparse(**measures: NDArray[Any]) -> Tally:
    return {
        name: (rows := np.flatnonzero(amounts.any(axis=1)), amounts[rows])
        for name, amounts in measures.items()
    }
