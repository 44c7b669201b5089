"""The network must not depend on how the work was split."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import (
    TRANSFORM,
    assert_same,
    assert_sound,
    draw,
    maze,
    on_map,
    topology,
    write,
    write_warped,
)
from scipy import ndimage

import tiledroads
from tiledroads.engine.layers import Layer, Region, gather
from tiledroads.engine.run import embedded
from tiledroads.geo.box import Box
from tiledroads.jobs.roads.stitch import blocks
from tiledroads.kernels.arrays import trim

on_or_near_seams = st.builds(
    lambda seam, off: 64 * seam + off, st.integers(0, 6), st.integers(-3, 3)
)
coordinates = on_or_near_seams | st.integers(-20, 420)
roads = st.lists(st.tuples(coordinates, coordinates), min_size=2, max_size=4, unique=True)
splits = st.fixed_dictionaries({"tile_size": st.integers(16, 260), "workers": st.integers(1, 4)})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tiling") / "scene.tif"


def check(path, split, **options):
    whole = tiledroads.extract(path, tile_size=2048, workers=1, **options)
    assert_sound(whole)
    assert_same(whole, tiledroads.extract(path, **split, **options))
    return whole


@settings(max_examples=30)
@given(
    lines=st.lists(roads, min_size=1, max_size=6),
    shape=st.tuples(st.integers(65, 400), st.integers(65, 400)),
    width=st.integers(1, 30),
    split=splits,
    options=st.sampled_from(
        [
            {},
            {"tree": True},
            {"tree": True, "max_gap": "inf"},
            {"grid_spacing": 22, "max_gap": 150},
            {"morphology": "close:6,thicken:3,bridge,majority,open:2,clean"},
        ]
    ),
)
def test_roads_along_and_across_seams(path, lines, shape, width, split, options):
    check(write(path, draw(lines, shape, width)), split, evidence="mask", **options)


@settings(max_examples=12)
@given(seed=st.integers(0, 999), blur=st.sampled_from([1, 3, 8, 25]), split=splits)
def test_blobs_and_noise_with_holes_of_no_data(path, seed, blur, split):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(350, 390)), blur)
    probability = (0.5 + field / field.std() / 2).clip(0, 1)
    probability[100:140, 120:135] = np.nan
    check(write(path, probability), split, evidence="mask")


@pytest.mark.parametrize("evidence", ["mask", "fcm"])
def test_a_car_park_on_a_corner_of_four_tiles(path, evidence):
    mask = draw([[(0, 192), (400, 192)], [(192, 0), (192, 400)]])
    mask[120:275, 105:290] = 255
    options = {"road_clusters": 2} if evidence == "fcm" else {}
    whole = check(
        write(path, mask // 2 + 40 if options else mask),
        {"tile_size": 64},
        evidence=evidence,
        **options,
    )
    assert len(whole.to_networkx()) > 4
    assert (whole.nodes.degree == 1).sum() == 4


@settings(max_examples=4)
@given(
    rows=st.integers(400, 640),
    columns=st.integers(400, 640),
    tile_size=st.integers(190, 400),
    workers=st.integers(1, 3),
)
def test_the_default_evidence_with_a_car_park_on_a_seam(
    path, town, rows, columns, tile_size, workers
):
    image = town.image[:, :rows, :columns].copy()
    image[:, 170:330, 180:340] = np.random.default_rng(0).normal(105, 4, (160, 160))
    assert len(check(write(path, image), {"tile_size": tile_size, "workers": workers}).edges) > 10


@pytest.mark.parametrize(("evidence", "tile_size"), [("auto", 192), ("model", 320), ("fcm", 64)])
def test_a_source_in_degrees(path, town, evidence, tile_size):
    write_warped(path, town.image, "EPSG:4326", fineness=1.4)
    assert len(check(path, {"tile_size": tile_size, "workers": 3}, evidence=evidence).edges) > 10


@pytest.mark.parametrize("driver", ["GTiff", "COG"])
def test_fine_pixels_with_holes_of_no_data(path, driver):
    mask = np.maximum(maze(1700), 1)
    mask[100:333, 500:777] = mask[::31, ::37] = 0
    write(path, mask, transform=TRANSFORM @ TRANSFORM.scale(0.21, 0.3), driver=driver)
    assert len(check(path, {"tile_size": 64}, evidence="mask", nodata=0).edges) > 10


def in_blocks(path, side, margin=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIDE", side)
        if margin is not None:
            patch.setattr(blocks.BlockStitcher, "margin", margin)
        return tiledroads.extract(path, evidence="mask", **options)


def assert_alike(whole, pieced):
    """Edges that cross blocks come last, and their sums are added in another order."""
    assert topology(pieced) == topology(whole)
    # A ring with no junction has its node where it happens to be cut.
    ours, theirs = (
        roads.edges.query("u != v").set_index("edge_id").sort_index() for roads in (pieced, whole)
    )
    assert ours[["highway", "layer"]].equals(theirs[["highway", "layer"]])
    assert len(set(zip(ours.component, theirs.component, strict=True))) == ours.component.nunique()
    components = pieced.edges.component
    sizes = [len({*part.u, *part.v}) for _, part in pieced.edges.groupby(components)]
    assert sizes == sorted(sizes, reverse=True) and len(sizes) == components.max() + 1
    assert pieced.coverage.equals(whole.coverage)
    for column in ("length_m", "width_m", "confidence", "bridged_m"):
        ours, theirs = (np.sort(roads.edges[column]) for roads in (pieced, whole))
        np.testing.assert_allclose(ours, theirs, atol=0.002, rtol=0.002)


@settings(max_examples=2)
@given(seed=st.integers(0, 99), side=st.sampled_from([384, 512]))
def test_stitching_in_blocks_equals_stitching_at_once(path, seed, side):
    zones = on_map([[(200, 300), (1500, 900)], [(0, 0), (90, 90)]]).buffer(300)
    whole = tiledroads.extract(write(path, maze(1700, seed)), evidence="mask", zones=zones)
    pieced = in_blocks(path, side, zones=zones)
    totals = (roads.zones.drop(columns="geometry").to_numpy(float) for roads in (pieced, whole))
    np.testing.assert_allclose(*totals, rtol=1e-3)
    assert_sound(pieced)
    assert_alike(whole, pieced)
    assert whole.edges.bridged_m.sum() > 100


@pytest.mark.parametrize("max_gap", [40, 100, 200])
def test_a_block_sees_as_far_as_its_decisions_reach(path, max_gap):
    """Each loop has a gap at one side of a border, and its way round lies far on the other.

    The way round is short enough to leave the gap open. A block that misses it builds a bridge.
    """
    gap, depth, lines = max_gap - 8, max_gap - 26, []
    for border in (256, 512):
        x, top = border - 4, 140
        ends = (x, top + 20), (x, top + 20 + gap)
        far = x + 4 + depth
        lines.append(
            [ends[0], (x, top), (far, top), (far, top + 40 + gap), (x, top + 40 + gap), ends[1]]
        )
    write(path, draw(lines, (512, 768), width=5))
    whole = tiledroads.extract(path, evidence="mask", max_gap=max_gap)
    assert_alike(whole, in_blocks(path, 256, max_gap=max_gap))
    too_small = in_blocks(path, 256, margin=depth - 4, max_gap=max_gap)
    assert too_small.edges.bridged_m.sum() > whole.edges.bridged_m.sum() + gap / 2


def test_one_file_and_the_same_in_pieces(tmp_path, town, town_roads):
    for top, bottom in pairwise([0, 301, 333, 640]):
        for left, right in pairwise([0, 170, 171, 512, 640]):
            corner = TRANSFORM @ TRANSFORM.translation(left, top)
            write(
                tmp_path / f"{top}-{left}.TIF",
                town.image[:, top:bottom, left:right],
                transform=corner,
            )
    assert_same(town_roads, tiledroads.extract(tmp_path))
    assert_same(town_roads, tiledroads.extract(str(tmp_path / "*.TIF")))


@settings(max_examples=30)
@given(
    st.integers(1, 5),
    st.integers(1, 5),
    st.sampled_from([64, 128]),
    st.integers(0, 150),
    st.integers(0, 70),
)
def test_mapping_over_tiles_equals_mapping_the_whole(rows, columns, tile_size, reach, around):
    core = Box(64, 128, 64 + 64 * rows, 128 + 64 * columns)
    outer = core.grown(reach + around)
    data = np.random.default_rng(0).integers(0, 256, (1, *outer.shape), np.uint8)

    def kernel(block):
        return trim(np.roll(block, reach, (1, 2)) ^ np.roll(block, -reach, (1, 2)), reach)

    def placed(box, block):
        assert (block == data[:, *box.grown(reach).within(outer)]).all()
        return kernel(block)

    def tasks_of(region):
        layer = Layer.read(lambda box: data, region, halo=reach + around)
        return gather(lambda *both: both, layer.map(placed, reach=reach), reach=around)

    with embedded(2) as engine:
        ((_, results),) = engine.run(tasks_of, [Region(core, tile_size)])
    assert sum(tile.area for tile, _ in results) == core.area
    for tile, block in results:
        assert (block == kernel(data)[:, *tile.grown(around).within(core.grown(around))]).all()
