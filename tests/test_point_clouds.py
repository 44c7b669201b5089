"""Heights from LAS and LAZ files, and the first map that they give with no labels."""

import json
import struct

import geopandas as gpd
import laspy
import lazrs
import numpy as np
import pyproj
import pytest
import rasterio
from rasterio import Affine
from scenes import CRS, LEFT, TOP, write

import tiledroads
from tiledroads.errors import InputError
from tiledroads.jobs.landcover import laser

SIDE = 60
PLACE = Affine(0.5, 0, LEFT, 0, -0.5, TOP)
BUILDING, TREE, LOW, GROUND = 1, 2, 3, 4


def cover_at(east, south):
    is_roof = (abs(east - 17) < 10) & (abs(south - 15) < 7)
    is_crown = np.hypot(east - 43, south - 40) < 9
    return np.select([is_roof, is_crown, (east < 20) & (south > 42)], [1, 2, 3], GROUND)


def terrain_at(east, south):
    return 300 + 0.1 * east + 0.04 * south


class Town:
    """A house 6 m high, a tree and a patch of shrubs, on a slope."""

    def __init__(self, folder):
        rng = np.random.default_rng(0)
        east, south = (rng.integers(SIDE * 20, size=(2, 40_000)) + 0.5) / 20
        kind, ground = cover_at(east, south), terrain_at(east, south)
        tops = [6, rng.uniform(7, 11, len(kind)), rng.uniform(0.6, 1, len(kind)), 0]
        is_early = np.isin(kind, [TREE, LOW]) & (rng.random(len(kind)) < 0.5)
        first = np.column_stack([LEFT + east, TOP - south, ground + np.choose(kind - 1, tops)])
        last = np.column_stack([first[:, :2], ground])[is_early]
        self.points = np.vstack([first, last]).round(3)
        self.echo = np.repeat([1, 2], [len(first), len(last)])
        self.echoes = np.append(1 + is_early, [2] * len(last))
        self.classes = np.append(np.choose(kind - 1, [6, 5, 3, 2]), [2] * len(last))
        self.places = (np.indices((2 * SIDE,) * 2)[::-1] + 0.5) / 2
        self.truth = cover_at(*self.places)
        colours = np.array([[150, 110, 100], [50, 95, 45], [70, 115, 55], [130, 128, 125]])
        self.rgb = colours[self.truth - 1].T.swapaxes(1, 2) + rng.integers(9, size=(3, 120, 120))
        self.image = write(folder / "image.tif", self.rgb.astype("u1"), transform=PLACE)
        self.cloud = self.save(folder / "cloud.laz")

    def save(self, path, kept=slice(None), classes=1, crs=CRS, points=None, version="1.4", keys=()):
        header = laspy.LasHeader(point_format=6 if version == "1.4" else 1, version=version)
        points = (self.points if points is None else points)[kept]
        header.scales, header.offsets = [0.001] * 3, points.min(axis=0).round()
        if crs:
            header.add_crs(pyproj.CRS(crs))
        for key, value in keys:
            directory = header.vlrs.get("GeoKeyDirectoryVlr")[0]
            directory.geo_keys.append(laspy.vlrs.known.GeoKeyEntryStruct(key, 0, 1, value))
            directory.geo_keys_header.number_of_keys += 1
        cloud = laspy.LasData(header)
        cloud.x, cloud.y, cloud.z = points.T
        cloud.return_number, cloud.number_of_returns = self.echo[kept], self.echoes[kept]
        cloud.classification = np.broadcast_to(classes, len(self.points))[kept].astype("u1")
        cloud.write(path)
        return path

    def bands(self, folder, heights, **options):
        options |= {"heights": heights, "save_heights": folder / "bands.tif", "overwrite": True}
        classes = tiledroads.landcover(self.image, **options).to_numpy()
        with rasterio.open(folder / "bands.tif") as written:
            return classes, written.read()


def as_copc(source, path):
    """A COPC 1.0 copy of a LAS 1.4 file: an octree of two levels, with a chunk for each node."""
    cloud = laspy.read(source)
    header, places = cloud.header, cloud.xyz
    centre, half = (header.mins + header.maxs) / 2, (header.maxs - header.mins).max() / 2 + 1
    node = np.where(np.arange(len(places)) % 10, 1 + (places > centre) @ [1, 2, 4], 0)
    laz = lazrs.LazVlr.new_for_compression(header.point_format.id, 0, True)
    header.vlrs.insert(0, laspy.VLR("copc", 1, "", bytes(160)))
    header.vlrs.append(laspy.vlrs.known.LasZipVlr(laz.record_data()))
    header.are_points_compressed = True
    with path.open("w+b") as file:
        header.write_to(file)
        compressor = lazrs.LasZipCompressor(file, laz)
        compressor.compress_chunks(
            [cloud.points.array[node == n].tobytes() for n in np.unique(node)]
        )
        compressor.done()
        end = file.seek(0, 2)
        file.seek(header.offset_to_point_data)
        page, offset = b"", header.offset_to_point_data + 8
        for n, (count, size) in zip(
            np.unique(node), lazrs.read_chunk_table(file, laz), strict=False
        ):
            key = (1, *((n - 1) >> np.arange(3) & 1)) if n else (0, 0, 0, 0)
            page += struct.pack("<4iQ2i", *key, offset, size, count)
            offset += size
        file.seek(end)
        file.write(struct.pack("<H16sHQ32s", 0, b"copc", 1000, len(page), b"") + page)
        header.start_of_first_evlr, header.number_of_evlrs = end, 1
        header.vlrs[0].record_data = struct.pack("<5d2Q104x", *centre, half, 1, end + 60, len(page))
        file.seek(0)
        header.write_to(file)
    return path


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return Town(tmp_path_factory.mktemp("town"))


@pytest.mark.parametrize("is_classified", [False, True])
def test_the_ground_the_heights_and_the_first_map(town, tmp_path, is_classified):
    cloud = town.save(tmp_path / "a.las", classes=town.classes if is_classified else 1)
    classes, (above, echoes, early, _, ground) = town.bands(tmp_path, cloud)
    assert np.percentile(abs(ground - terrain_at(*town.places)), 99) < 0.4
    roof, crown = (town.truth == kind for kind in (BUILDING, TREE))
    assert np.median(above[roof]) == pytest.approx(6, abs=0.2)
    assert np.median(echoes[roof]) < 0.1 and np.median(echoes[crown]) > 7
    assert early[roof].max() == 0 and early[crown].mean() > 0.25
    assert (classes == town.truth).mean() > 0.97


def test_neither_the_surveys_tiles_nor_the_runs_change_the_result(town, tmp_path, monkeypatch):
    monkeypatch.setattr(laser, "BLOCK", 64)
    whole = town.bands(tmp_path, town.cloud)
    (tiles := tmp_path / "tiles").mkdir()
    for number, kept in enumerate([is_west := town.points[:, 0] < LEFT + 21.3, ~is_west]):
        town.save(tiles / f"{number}.LAZ", kept)
    town.save(tiles / "far.laz", points=town.points + np.array([5000, 0, 0]))
    write(tiles / "ortho.tif", town.truth.astype("u1"))
    tiled = town.bands(tmp_path, tiles, tile_size=64, workers=1)
    for ours, theirs in zip(whole, tiled, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_copc_here_or_at_a_url_gives_what_laz_gives(town, server, tmp_path):
    copc = as_copc(town.cloud, server.folder / "town.copc.laz")
    with laspy.CopcReader.open(copc) as octree:  # Another reader, which goes by the hierarchy.
        assert len(octree.query()) == len(town.points) > 9 * len(octree.query(level=0))
    expected = town.bands(tmp_path, town.cloud)
    for name in (copc, f"{server.url}/town.copc.laz"):
        for ours, theirs in zip(town.bands(tmp_path, name), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kind", ["plane in feet", "vertical CRS", "GeoTIFF key", "no CRS"])
def test_feet_and_other_crss(town, tmp_path, kind):
    points, given = town.points / [1, 1, 0.3048], {"crs": f"{CRS}+8228"}
    if kind == "plane in feet":
        given["crs"] = f"+proj=utm +zone={pyproj.CRS(CRS).utm_zone[:-1]} +datum=WGS84 +units=ft"
        points = town.points / 0.3048
    elif kind == "GeoTIFF key":
        given = {"version": "1.2", "keys": [(4099, 9002)]}
    elif kind == "no CRS":
        points, given = town.points, {"crs": None}
    above = town.bands(tmp_path, town.save(tmp_path / "a.laz", points=points, **given))[1][0]
    assert np.median(above[town.truth == BUILDING]) == pytest.approx(6, abs=0.2)


def test_stray_echoes_do_not_move_the_ground(town, tmp_path):
    points, classes = town.points.copy(), np.ones(len(town.points))
    points[:30, 2] -= np.linspace(5, 60, 30)
    points[30:500, 2] += 200
    classes[30:500] = 18
    bands = town.bands(tmp_path, town.save(tmp_path / "a.laz", points=points, classes=classes))[1]
    assert np.percentile(abs(bands[4] - terrain_at(*town.places)), 99) < 0.5
    assert bands[0].max() < 12


def test_the_command_takes_what_a_shell_makes_of_a_glob(town, run):
    is_west = town.points[:, 0] < LEFT + 21
    files = town.save("west.laz", is_west), town.save("east.laz", ~is_west)
    given = town.image, "--heights", *files, "-o", "a.tif", "--segments", "a.gpkg"
    code, out, _ = run("landcover", *given, "--report", "a.html", "--json")
    names = [row["name"] for row in json.loads(out)["classes"]]
    assert (code, names) == (0, ["Building", "Tree", "Low vegetation", "Ground"])
    (house,) = gpd.read_file("a.gpkg").query("name == 'Building'").itertuples()
    assert (house.area_m2, house.height_m) == pytest.approx((280, 6), rel=0.06)


def test_false_colour_a_raster_and_labels_serve_too(town, tmp_path):
    infrared = write(tmp_path / "cir.tif", town.rgb[[1, 0, 2]].astype("u1"), transform=PLACE)
    found = tiledroads.landcover(infrared, heights=town.cloud).to_numpy()
    assert (found == town.truth).mean() > 0.97
    above = town.bands(tmp_path, town.cloud)[1][0]
    above[::7, ::7] = above[:, 110:] = np.nan
    raster = write(tmp_path / "above.tif", above, transform=PLACE)
    found = tiledroads.landcover(town.image, heights=raster).to_numpy()
    assert (found == town.truth)[:, :110].mean() > 0.97 and not found[:, 111:].any()
    labels = write(tmp_path / "labels.tif", town.truth.astype("u1"), transform=PLACE)
    given = {"heights": town.cloud, "training": labels, "method": "context"}
    assert (tiledroads.landcover(town.image, **given).to_numpy() == town.truth).mean() > 0.97


def test_refusals_name_their_cause(town, tmp_path):
    town.save(tmp_path / "far.laz", points=town.points + np.array([5000, 0, 0]))
    (tmp_path / "text.laz").write_text("no points")
    for name in "cut.las", "cut.laz":
        data = town.save(tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) - 30 * 1000])
    causes = {"far.laz": "miss the imagery", "text.laz": "Cannot read", "absent.laz": "not exist"}
    for name, cause in (causes | dict.fromkeys(["cut.las", "cut.laz"], "again")).items():
        with pytest.raises(InputError, match=cause):
            tiledroads.landcover(town.image, heights=tmp_path / name)
    with pytest.raises(InputError, match="mixes point clouds"):
        tiledroads.landcover(town.image, heights=[town.cloud, town.image])
    low = write(tmp_path / "low.tif", terrain_at(*town.places) - 47, transform=PLACE)
    with pytest.raises(InputError, match="47 m off"):
        tiledroads.landcover(town.image, heights=town.cloud, terrain=low)
