"""xarray's DataArrays, coming in and going out."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp, MaskFlags

from tiledroads.errors import InputError, require
from tiledroads.geo.box import Box
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters.sources import Source, describe, looks_like_alpha
from tiledroads.geo.storage.access import Access
from tiledroads.options import SceneOptions

_NAME = "The array"
_AXES = (("y", "x"), ("latitude", "longitude"), ("lat", "lon"))


def is_xarray(source: object) -> bool:
    return type(source).__module__.startswith("xarray.")


def describe_array(array: Any, options: SceneOptions, *, is_mask: bool) -> Source:
    require("rioxarray", "xarray")
    dataset = _AsDataset(array)
    source = describe(_NAME, dataset, options, Access(), is_mask=is_mask)
    return replace(source, array=dataset)


def to_data_array(data: Any, grid: Grid, box: Box, name: str) -> Any:
    require("rioxarray", "xarray")
    import xarray

    transform = grid.transform_of(box)
    y = transform.f + transform.e * (np.arange(box.shape[0]) + 0.5)
    x = transform.c + transform.a * (np.arange(box.shape[1]) + 0.5)
    array = xarray.DataArray(data, {"y": y, "x": x}, ("y", "x"), name)
    array.rio.write_transform(transform, inplace=True)
    return array.rio.write_crs(grid.crs, inplace=True) if grid.crs else array


class _AsDataset:
    """As much of rasterio's dataset as describing and reading use."""

    driver = "xarray"
    files: tuple[str, ...] = ()
    gcps = ((), None)
    rpcs = None
    block_shapes = ((1, 1),)
    mask_flag_enums = ([MaskFlags.all_valid],)

    def __init__(self, array: Any) -> None:
        axes = next((pair for pair in _AXES if set(pair) <= set(array.dims)), None)
        if axes is None:
            raise InputError(f"{_NAME} has no dimensions y and x. Rename its rows and columns.")
        layers = list(array.data_vars.values()) if hasattr(array, "data_vars") else [array]
        first = layers[0].rio.set_spatial_dims(*axes[::-1])
        self.crs, self.nodata = first.rio.crs, first.rio.nodata
        self.transform = first.rio.transform(recalc=first.rio.transform().is_rectilinear)
        if hasattr(array, "data_vars"):
            array = array.to_dataarray("band")
        array = array.squeeze([d for d in array.dims if array.sizes[d] == 1 and d not in axes])
        others = [dimension for dimension in array.dims if dimension not in axes]
        if len(others) > 1 or "time" in others:
            raise InputError(
                f"{_NAME} has the dimensions {', '.join(map(str, array.dims))}. Give one image: "
                "select a time, or take a median over them."
            )
        self._array = (array if others else array.expand_dims("band")).transpose(..., *axes)
        self.count, self.height, self.width = self._array.shape
        self.shape = self.height, self.width
        self.dtypes = ["uint8" if array.dtype == bool else array.dtype.name] * self.count
        self.descriptions = tuple(self._array[self._array.dims[0]].values.tolist())
        self.scales, self.offsets, self.units = (
            [first.attrs.get(key, default)] * self.count
            for key, default in (("scale_factor", 1), ("add_offset", 0), ("units", None))
        )
        fourth = ColorInterp.alpha if self.count == 4 else ColorInterp.undefined
        self.colorinterp = (*[ColorInterp.undefined] * (self.count - 1), fourth)

    def overviews(self, band: int) -> list[int]:
        return []

    def tags(self) -> dict[str, str]:
        return {}

    def read(self, bands: int | tuple[int, ...], *, window: Any, out_dtype: Any = None) -> Any:
        """A single band is the alpha."""
        if isinstance(bands, int) and not self.has_alpha:
            return 1
        part = self._array[:, slice(*window[0]), slice(*window[1])][np.subtract(bands, 1)]
        return _computed(part, out_dtype)

    @cached_property
    def has_alpha(self) -> bool:
        rows, columns = (np.linspace(0, side - 1, 7).astype(int)[1:-1] for side in self.shape)
        return looks_like_alpha(_computed(self._array[3, rows, columns], float))


def _computed(part: Any, dtype: Any) -> NDArray[Any]:
    try:
        return np.array(part.compute(scheduler="synchronous").values, dtype, order="C")
    except ValueError as error:
        if "Missing dependency" not in str(error):
            raise
        raise InputError(f"{_NAME} lives on a cluster. Give it without .persist().") from None
