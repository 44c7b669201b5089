"""xarray's DataArrays, coming in and going out."""

from dataclasses import replace
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.enums import ColorInterp, MaskFlags

from tiledroads.errors import InputError, require
from tiledroads.geo.box import Box
from tiledroads.geo.crs import parse_crs
from tiledroads.geo.grid import Grid
from tiledroads.geo.rasters import names
from tiledroads.geo.rasters.sources import Source, describe, looks_like_alpha
from tiledroads.geo.storage.access import Access
from tiledroads.options import SceneOptions

_NAME = "The array"
_AXES = (("y", "x"), ("latitude", "longitude"), ("lat", "lon"))


def is_xarray(source: object) -> bool:
    return type(source).__module__.startswith("xarray.")


def describe_array(array: Any, options: SceneOptions, *, is_mask: bool) -> Source:
    """A DataArray, or a Dataset of bands, as a source. No pixel is computed."""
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

    _has_alpha: bool | None = None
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
        variables = _image_variables(array, axes)
        first = variables[0].rio.set_spatial_dims(*axes[::-1])
        self.crs, self.transform = _crs_of(first, array), _transform_of(first, axes)
        self._bands = [band for variable in variables for band in _bands_of(variable, axes)]
        self.count, self.shape = len(self._bands), tuple(first.sizes[axis] for axis in axes)
        self.height, self.width = self.shape
        colours = [band for band in self._bands if names.colour_of(band.name)] or self._bands
        self.nodata = colours[0].attrs["nodata"]
        dtype = np.result_type(np.uint8, *(band.dtype for band in colours))
        self.dtypes = [dtype.name] * self.count
        self.descriptions = tuple(band.name for band in self._bands)
        self.scales, self.offsets, self.units = (
            [band.attrs[key] for band in self._bands] for key in ("scale", "offset", "units")
        )
        self._variables = variables
        fourth = ColorInterp.alpha if self.count == 4 else ColorInterp.undefined
        self.colorinterp = (*[ColorInterp.undefined] * (self.count - 1), fourth)

    def overviews(self, band: int) -> list[int]:
        return []

    def tags(self, ns: str | None = None) -> dict[str, str]:
        time = self._variables[0].coords.get("time")
        return {} if time is None else {"date": str(time.values.ravel()[0])}

    def read(self, bands: int | tuple[int, ...], *, window: Any, out_dtype: Any = None) -> Any:
        """A single band is the alpha."""
        if isinstance(bands, int):
            return self.read((bands,), window=window)[0] if self.has_alpha else 1
        import xarray

        rows, columns = slice(*window[0]), slice(*window[1])
        # As one Dataset, bands that share a Dask chunk compute it once.
        parts = {str(band): self._bands[band - 1].variable[rows, columns] for band in bands}
        computed = _computed(xarray.Dataset(parts))
        return np.array([computed[str(band)].values for band in bands], out_dtype, order="C")

    @property
    def has_alpha(self) -> bool:
        # Python 3.11's `cached_property` locks. Tasks that waited for that lock would hold all of
        # a worker's threads, and leave it none to compute a persisted array on.
        if self._has_alpha is None:
            rows, columns = (np.linspace(0, side - 1, 7).astype(int)[1:-1] for side in self.shape)
            self._has_alpha = looks_like_alpha(_computed(self._bands[3][rows, columns]).values)
        return self._has_alpha


def _image_variables(array: Any, axes: tuple[str, str]) -> list[Any]:
    """The array itself, or those variables of a Dataset that are images and not quality masks."""
    if not hasattr(array, "data_vars"):
        return [array]
    images = [
        variable
        for variable in array.data_vars.values()
        if set(axes) <= set(variable.dims) and variable.dtype.kind in "biuf"
    ]
    if not images:
        raise InputError(
            f"{_NAME} has no variable on {' and '.join(axes)}. Give a Dataset of bands."
        )
    return [image for image in images if not names.quality_kind(str(image.name))] or images


def _bands_of(variable: Any, axes: tuple[str, str]) -> list[Any]:
    """(row, column) arrays, each named, with its no-data, scale, offset and unit as attrs."""
    image = variable.squeeze([d for d in variable.dims if variable.sizes[d] == 1 and d not in axes])
    others = [dimension for dimension in image.dims if dimension not in axes]
    if len(others) > 1 or "time" in others:
        raise InputError(
            f"{_NAME} has the dimensions {', '.join(map(str, image.dims))}. Give one image: "
            "select a time, or take a median over them."
        )
    image, attrs = image.transpose(..., *axes), variable.attrs
    planes = list(image) if others else [image]
    labels = image[others[0]].values.tolist() if others else [variable.name or ""]
    if others and "common_name" in image.coords and image["common_name"].dims == (others[0],):
        labels = image["common_name"].values.tolist()
    elif others and np.shape(attrs.get("long_name")) == (len(planes),):  # As rioxarray keeps them.
        in_file = [label - 1 for label in labels if isinstance(label, int)]
        order = in_file if sorted(in_file) == list(range(len(planes))) else range(len(planes))
        labels = [attrs["long_name"][at] for at in order]

    def of_band(at: int, each: str, shared: str, default: float) -> float:
        is_listed = np.shape(attrs.get(each)) == (len(planes),)
        return float(attrs[each][at] if is_listed else attrs.get(shared, default))

    return [
        plane.rename(str(label)).assign_attrs(
            nodata=variable.rio.nodata,
            scale=of_band(at, "scales", "scale_factor", 1),
            offset=of_band(at, "offsets", "add_offset", 0),
            units=attrs.get("units"),
        )
        for at, (plane, label) in enumerate(zip(planes, labels, strict=True))
    ]


def _crs_of(image: Any, whole: Any) -> Any:
    """Where rioxarray looks, or in a Dataset's own variable or attrs, or stackstac's `epsg`."""
    if crs := image.rio.crs:
        return crs
    variables = getattr(whole, "data_vars", {})
    texts = [variables[key].attrs.get("crs_wkt") for key in variables]
    texts += [whole.attrs.get("crs"), "epsg" in image.coords and f"EPSG:{int(image['epsg'])}"]
    return next((parse_crs(str(text), "--source-crs") for text in texts if text), None)


def _transform_of(image: Any, axes: tuple[str, str]) -> Affine:
    """Coordinates are those of the pixels' centres, but stackstac gives their corners."""
    transform = image.rio.transform(recalc=image.rio.transform().is_rectilinear)
    if not set(axes) <= set(image.coords):
        return transform
    x, y = float(image[axes[1]][0]), float(image[axes[0]][0])
    if isinstance(stated := image.attrs.get("transform"), Affine):
        position = ~stated @ (x, y)
        step = abs(stated.a), abs(stated.e)
        if not np.allclose(step, np.abs([transform.a, transform.e])):
            return transform
    elif "epsg" in image.coords and "spatial_ref" not in image.coords:
        # A median over time drops the attrs. stackstac puts corners on multiples of the pixel.
        position, step = (x / transform.a, y / transform.e), (abs(transform.a), abs(transform.e))
    else:
        return transform
    are_corners = np.abs(position - np.round(position)).max() < 0.01
    return Affine.translation(step[0] / 2, -step[1] / 2) @ transform if are_corners else transform


def _computed(part: Any) -> Any:
    try:
        return part.compute(scheduler="synchronous")
    except ValueError as error:
        if "Missing dependency" not in str(error):
            raise
        return part.compute()  # It is persisted, so its own cluster holds the pixels.
