import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import write
from scipy import ndimage

from tiledroads.engine.run import compute
from tiledroads.jobs.roads.fit import Fit
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.plan import plan_run
from tiledroads.jobs.roads.stitch.forest import stitch
from tiledroads.jobs.roads.tiles.nodes import TileGraph
from tiledroads.jobs.roads.tiles.stages import RoadTiles, Stages
from tiledroads.kernels.graphs import delaunay_edges, has_detour, kruskal, trace
from tiledroads.kernels.radiometry import Stretch

NODES = 14
node = st.integers(0, NODES - 1)
edge_lists = st.lists(st.tuples(node, node), max_size=30).map(
    lambda e: np.array(e, int).reshape(-1, 2)
)


@given(edge_lists)
def test_kruskal_takes_the_edges_that_join_two_trees(edges):
    trees, expected = nx.utils.UnionFind(), []
    for u, v in edges.tolist():
        expected.append(trees[u] != trees[v])
        trees.union(u, v)
    assert kruskal(edges, NODES).tolist() == expected


@settings(max_examples=10)
@given(seed=st.integers(0, 999), tile_size=st.sampled_from([64, 128, 192]))
def test_the_stitched_forest_is_networkxs_kruskal_on_all_candidates(
    tmp_path_factory, seed, tile_size
):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random((300, 330)), 3)
    path = write(tmp_path_factory.mktemp("maze") / "maze.tif", (field > 0.49).astype(np.uint8))
    options = RoadOptions(evidence="mask", tile_size=tile_size)
    plan = plan_run(path, options)
    job = RoadTiles(Stages.of(plan, Fit(Stretch(0, 1)), options), ())
    records = [record for region in plan.regions for record in compute(job, region)]
    tiles = [TileGraph(record["nodes"], record["candidates"]) for record in records]
    graph, in_forest = stitch(tiles, 1.0)

    candidates = np.concatenate([tile.candidates for tile in tiles])
    ranked = sorted(zip(candidates["weight"].tolist(), candidates["ids"].tolist(), strict=True))
    everything = nx.Graph((u, v, {"weight": rank}) for rank, (_, (u, v)) in enumerate(ranked))
    expected = nx.minimum_spanning_edges(everything, "kruskal", data=False)
    found = graph.nodes["id"][graph.edges[in_forest]].tolist()
    assert set(map(frozenset, found)) == set(map(frozenset, expected))
    assert 0 < candidates["rejected"].sum() < (~in_forest).sum()  # Both stages had work to do.


@given(edge_lists, st.floats(1, 250))
def test_detours_are_those_that_dijkstra_finds(edges, limit):
    edges = edges[edges[:, 0] != edges[:, 1]]
    points = np.random.default_rng(1).uniform(0, 100, (NODES, 2))
    earlier, expected = nx.empty_graph(NODES), []
    for u, v in edges.tolist():
        expected.append(v in nx.single_source_dijkstra_path_length(earlier, u, limit))
        earlier.add_edge(u, v, weight=np.hypot(*(points[u] - points[v])))
    found = has_detour(points, edges, np.arange(len(edges)), np.full(len(edges), limit))
    assert found.tolist() == expected


@given(edge_lists)
def test_chains_hold_every_edge_once_and_stop_only_at_junctions(edges):
    chains = trace(edges, NODES)
    degree = np.bincount(edges.ravel(), minlength=NODES)
    assert sorted(chains.edge) == list(range(len(edges)))
    assert (np.sort(edges[chains.edge]) == np.sort([chains.tail, chains.head], axis=0).T).all()
    inner = np.flatnonzero(chains.chain[1:] == chains.chain[:-1])
    assert (chains.head[inner] == chains.tail[inner + 1]).all()
    assert (degree[chains.head[inner]] == 2).all()
    assert all(u == v or 2 not in (degree[u], degree[v]) for u, v in chains.ends)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 9])
def test_points_on_one_line_are_joined_in_order(count):
    points = np.arange(count)[:, None] * [3.0, 4.0]
    assert delaunay_edges(points).tolist() == [[i, i + 1] for i in range(count - 1)]
