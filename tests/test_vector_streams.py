"""Reading lines a batch at a time gives what reading them whole gives."""

import geopandas as gpd
import numpy as np
import pyarrow as pa
import pytest
import shapely
from test_compare import blocks, layer

from tiledroads.geo.vectors.shapes import read_roads
from tiledroads.geo.vectors.streams import (
    NotStreamableError,
    batches_of_file,
    batches_of_frame,
    lines_to_wkb,
)


def saved(roads, path):
    if path.suffix == ".parquet":
        roads.to_parquet(path, write_covering_bbox=True)
    else:
        roads.to_file(path)
    return str(path)


def streets():
    lines = blocks()
    roads = layer(lines, name=[f"Straße {n}" for n in range(len(lines))], lanes=range(len(lines)))
    roads.loc[3, "geometry"] = shapely.MultiLineString(list(roads.geometry[:2]))
    return roads


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".fgb", ".geojson", ".parquet"])
def test_batches_hold_the_whole_layer(tmp_path, suffix):
    name = saved(streets(), tmp_path / f"roads{suffix}")
    (whole,) = batches_of_frame(read_roads(name), 1000)
    parts = list(batches_of_file(name, 5))
    assert len(parts) == 5 and parts[0].crs == whole.crs
    assert np.array_equal(np.vstack([part.points for part in parts]), whole.points)
    assert pa.concat_tables(part.attributes for part in parts).equals(whole.attributes)
    assert pa.concat_arrays([part.ids for part in parts]).equals(whole.ids)


@pytest.mark.parametrize("odd", [None, shapely.Point(0, 0)])
def test_a_layer_with_other_shapes_is_left_to_the_whole_reader(tmp_path, odd):
    roads = streets()
    roads.loc[20, "geometry"] = odd
    with pytest.raises(NotStreamableError):
        list(batches_of_file(saved(roads, tmp_path / "roads.gpkg"), 5))


def test_lines_as_wkb_are_shapelys():
    lines = gpd.GeoSeries(shapely.segmentize(layer(blocks()).geometry.to_numpy(), 50))
    wkb = lines_to_wkb(*shapely.get_coordinates(lines, return_index=True))
    assert wkb.to_pylist() == shapely.to_wkb(lines, byte_order=1).tolist()
