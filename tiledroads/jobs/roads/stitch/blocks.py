"""Stitching and tidying, one fixed block of the grid at a time.

Each decision on the graph looks a bounded way round itself, so a block with a margin decides as
the whole scene would. What has no bound is left to `finish`, which sees whole chains.
"""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from tiledroads.engine.checkpoints import Arrays
from tiledroads.geo.box import Box
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch import borders, cleanup, gaps, junctions, overpasses
from tiledroads.jobs.roads.stitch.forest import SHORTEST_LOOP_M, single_tree, stitch, with_loops
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.tiles.nodes import TileGraph
from tiledroads.kernels.arrays import Bools, Floats, hashed, unit
from tiledroads.kernels.graphs import Chains, trace

BLOCK_SIDE = 16_384
_HEADING_M = 25.0
SURE_SHARE = 0.5
"""A piece of network must somewhere have evidence this far from the threshold towards 1."""


@dataclass(frozen=True)
class BlockStitcher:
    options: RoadOptions
    resolution: float

    @property
    def margin(self) -> int:
        """Pixels round a block that its result depends on: the reaches of `_tidied`, added up."""
        gap = 0 if self.options.tree else self.options.max_gap
        reaches = (
            SHORTEST_LOOP_M,
            2 * gap,  # Faint stretches, and then their tails.
            2 * gap + (gaps.DETOUR_RATIO * gap + gaps.DETOUR_SLACK_M) / 2 + gaps.HEADING_M,
            cleanup.LONGEST_LINK_M + cleanup.LINK_DETOUR_M / 2,
            2 * cleanup.LONGEST_BRANCH_M,  # Branches go in two rounds.
            cleanup.RUNG_REACH_M,
            borders.REACH_M,
            overpasses.REACH_M,
            16 * self.options.grid_spacing,  # Spurs, junctions and smoothing look a few nodes far.
        )
        return int(sum(reaches) / self.resolution)

    def blocks(self, regions: list[Box]) -> list[Box]:
        """A tree is decided all at once: a loop in it may be as long as the scene."""
        blocks = {
            block
            for core in regions
            for block in core.grown(64).snapped(BLOCK_SIDE).split(BLOCK_SIDE)
        }
        if self.options.tree:
            sides = np.array(sorted(blocks))
            return [Box(*sides.min(axis=0)[:2].tolist(), *sides.max(axis=0)[2:].tolist())]
        return sorted(blocks)

    def __call__(
        self, block: Box, tiles: list[TileGraph], observed: shapely.Geometry
    ) -> dict[str, Arrays]:
        """The topology and the geometry of the block's chains, and its active nodes.

        `observed` is the ground that had imagery, as far as the margin at least.
        """
        window = block.grown(self.margin)
        tiles = [
            replace(t, nodes=t.nodes.compress(window.holds(t.nodes["position"]))) for t in tiles
        ]
        candidates, in_forest = stitch(tiles, self.resolution)
        owned = block.holds(candidates.points)
        active = candidates.nodes.compress(owned & ~candidates.nodes["faint"])
        graph = self._tidied(candidates, in_forest, observed)
        return {
            **self._pieces(graph, owned[np.minimum(*graph.edges.T)]),
            "active": {"positions": active["position"], "evidence": active["evidence"]},
        }

    def _tidied(self, candidates: Graph, in_forest: Bools, observed: shapely.Geometry) -> Graph:
        options = self.options
        if options.is_single_tree:
            return cleanup.without_duplicates(single_tree(candidates))
        graph = candidates.keeping(in_forest) if options.tree else with_loops(candidates, in_forest)
        graph = gaps.without_long_gaps(borders.marked(graph).in_reading_order(), options.max_gap)
        graph = cleanup.without_spurs(cleanup.without_faint_tails(graph))
        graph = gaps.with_bridges(graph, options.max_gap, loops=not options.tree)
        if options.evidence in ("auto", "model"):
            graph = borders.without_u_turns(graph)
        graph = cleanup.without_rungs(cleanup.without_weak_links(graph))
        graph = junctions.centred(junctions.merged(cleanup.without_weak_branches(graph)))
        graph = cleanup.smoothed(cleanup.without_duplicates(graph))
        graph = cleanup.without_duplicates(borders.reaching_the_edge(graph, observed))
        return graph if options.tree else overpasses.separated(graph, observed)

    def _pieces(self, graph: Graph, owned: Bools) -> dict[str, Arrays]:
        """Chains of the owned edges, which stop where an edge of another block joins them."""
        own = graph.keeping(owned)
        chains = trace(own.edges, len(own.nodes), stops=own.degree != graph.degree)
        vertex, chain = chains.vertices()
        drawn, inferred = (chains.total(own.lengths * share) for share in (1, own.inferred))
        threshold = self.options.threshold
        sure = own.evidence >= threshold + SURE_SHARE * (1 - threshold)
        traits = [own.mean_of_ends(name) for name in ("width", "motorway", "unpaved", "divided")]
        traits[0] *= self.resolution
        shares = np.column_stack([np.ones(len(own.edges)), *traits])
        # In whole thousandths, which add up alike however an edge is cut into pieces.
        sums = chains.total(np.rint(1000 * self.resolution * own.lengths[:, None] * shares))

        # A crossing is known by its upper edge's and its lower edge's nodes, in either block.
        piece = np.full(len(graph.edges), -1)
        piece[np.flatnonzero(owned)[chains.edge]] = chains.chain
        names = hashed(*graph.nodes["id"][graph.edges[graph.crossings]].reshape(-1, 4).T)
        crossing, side = np.nonzero(piece[graph.crossings] >= 0)
        return {
            "topology": {
                "ends": own.nodes["id"][chains.ends],
                "seen_m": ((drawn - inferred) * self.resolution).astype(np.float32),
                "is_sure": chains.total(sure) > 0,
                "leaves": own.nodes["border"][chains.ends],
                "end_positions": own.points[chains.ends],
                "headings": _headings(graph, owned, chains),
                "traits": sums,
                "crossings": np.column_stack(
                    [names[crossing], side, piece[graph.crossings[crossing, side]]]
                ),
            },
            "geometry": {
                "counts": np.bincount(chain, minlength=len(chains)),
                "positions": own.points.take(vertex, axis=0),
                "widths": own.nodes["width"][vertex],
                "sums": np.column_stack(
                    [drawn, inferred, chains.total(own.lengths * own.evidence)]
                ),
            },
        }


def _headings(graph: Graph, owned: Bools, pieces: Chains) -> Floats:
    """The (piece, end, 2) direction in which each piece leaves its ends, where those are nodes."""
    chains = graph.chains
    chain = np.empty(len(graph.edges), np.int64)
    chain[chains.edge] = chains.chain
    edges = np.flatnonzero(owned)[pieces.edge[np.column_stack([pieces.first, pieces.last])]]
    whole = chain[edges]
    is_start = (chains.ends[whole, 0] == pieces.ends) & (chains.edge[chains.first[whole]] == edges)
    ahead = graph.along_chains(graph.pixels(_HEADING_M))[whole + len(chains) * ~is_start]
    return unit(graph.between(pieces.ends, ahead)).astype(np.float32)
