"""The result of `change`."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas as gpd
import pyarrow as pa
from pyarrow import feather
from pyproj import CRS

from tiledroads.engine.store import Store, scratch_folder
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors.layers import VectorLayer, write_layers
from tiledroads.geo.vectors.styles import Style, Symbol
from tiledroads.jobs.change.stretches import STATUSES
from tiledroads.jobs.notebook import ShowsShapes
from tiledroads.jobs.result import edited_layers
from tiledroads.jobs.saving import SavesFiles
from tiledroads.options import VECTOR_FILES

SYMBOLS = {
    "new": Symbol("#ff8c1a", width_mm=0.9),
    "gone": Symbol("#d63cff", width_mm=0.9),
    "unchanged": Symbol("#a8b0b8"),
    "not_observed": Symbol("#4da6ff", dashed=True, label="not observed"),
}


@dataclass(frozen=True, eq=False, repr=False)
class RoadChanges(ShowsShapes, SavesFiles):
    """The roads of two dates, in stretches of one status. docs/change.md describes the columns."""

    stored: dict[str, VectorLayer]
    """The layers as they were made."""
    totals: dict[str, Any]
    about: dict[str, Any]
    """The version, options and sources that it was made with."""

    @cached_property
    def changes(self) -> gpd.GeoDataFrame:
        """Lines with `status`, `confidence` and `length_m`. Edits reach `to_file`."""
        return self.stored["changes"].to_frame()

    def summary(self) -> dict[str, Any]:
        """The kilometres of each status and the area compared, as --json prints them."""
        return dict(self.totals)

    def _main_layer(self) -> tuple[gpd.GeoDataFrame, str]:
        return self.changes, "status"

    def __repr__(self) -> str:
        return "<RoadChanges: {new_km} km new, {gone_km} km gone>".format(**self.totals)

    def to_file(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write `changes` in the format that the suffix names.

        A file that exists is replaced only with `overwrite`.
        """
        with self._staged(path, VECTOR_FILES, overwrite) as scratch:
            self.write(scratch)

    def write(self, path: Path) -> None:
        layer = (self.stored | edited_layers(self, self.stored))["changes"]
        style = Style(
            SYMBOLS["unchanged"], "status", {status: SYMBOLS[status] for status in SYMBOLS}
        )
        write_layers(path, {"changes": layer.styled(style)}, self.about)


def changes_of(
    tables: Iterable[pa.Table], crs: CRS | None, observed_km2: float, about: dict[str, Any]
) -> RoadChanges:
    """Gather batches of stretches. They wait on disk, since a country's do not fit in memory."""
    store: Store = scratch_folder()
    metres, count = dict.fromkeys(STATUSES, 0.0), 0
    for table in tables:
        for row in table.group_by("status").aggregate([("length_m", "sum")]).to_pylist():
            metres[row["status"]] += row["length_m_sum"]
        feather.write_feather(table, buffer := io.BytesIO())
        store[str(count)] = buffer.getvalue()
        count += 1

    def batches() -> Iterator[pa.Table]:
        for index in range(count):
            yield feather.read_table(io.BytesIO(store[str(index)]))

    layers = {"changes": VectorLayer("LineString", crs, batches)}
    totals = {f"{status}_km": round(metres[status] / 1000, 3) for status in SYMBOLS}
    return RoadChanges(layers, {**totals, "observed_km2": observed_km2}, about)
