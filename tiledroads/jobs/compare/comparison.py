"""The result of `compare`."""

from functools import cached_property

import geopandas as gpd

from tiledroads.geo.storage.outputs import Staging
from tiledroads.geo.storage.paths import PathLike
from tiledroads.geo.vectors.layers import write_layers
from tiledroads.jobs.result import NetworkResult

SUFFIXES = (".gpkg",)


class Comparison(NetworkResult):
    """The changes and the merged network. docs/compare.md describes the columns."""

    @cached_property
    def changes(self) -> gpd.GeoDataFrame:
        """Stretches by `status`: the new ones in order of `rank`, and then all of EXISTING."""
        return self.stored["changes"].to_frame()

    def __repr__(self) -> str:
        text = "<Comparison: {new_km} km new, {matched_km} km matched, {not_seen_km} km not seen>"
        return text.format(**self.totals)

    def to_file(self, path: PathLike, *, overwrite: bool = False) -> None:
        with Staging(overwrite=overwrite) as staging:
            write_layers(staging.scratch(path, SUFFIXES), self.layers, self.about)
