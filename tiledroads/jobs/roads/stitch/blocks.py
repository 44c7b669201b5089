"""Stitching and tidying, one fixed block of the grid at a time.

Each decision on the graph looks a bounded way round itself, so a block with a margin decides as
the whole scene would. What has no bound is left to `finish`, which sees whole chains.
"""

from dataclasses import dataclass, replace

import numpy as np

from tiledroads.engine.checkpoints import Arrays
from tiledroads.geo.box import Box
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch import cleanup, gaps, junctions
from tiledroads.jobs.roads.stitch.forest import single_tree, stitch, with_loops
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.tiles.nodes import TileGraph
from tiledroads.kernels.arrays import Bools
from tiledroads.kernels.graphs import trace

BLOCK_SIDE = 16_384
SURE_SHARE = 0.5
"""A piece of network must somewhere have evidence this far from the threshold towards 1."""


@dataclass(frozen=True)
class BlockStitcher:
    options: RoadOptions
    resolution: float

    @property
    def margin(self) -> int:
        """The reaches of the steps in `_tidied`, added up."""
        gap = 0 if self.options.tree else self.options.max_gap
        return int((6 * gap + 8 * self.options.grid_spacing + 850) / min(self.resolution, 1))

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

    def __call__(self, block: Box, tiles: list[TileGraph]) -> dict[str, Arrays]:
        """The topology and the geometry of the block's chains, and its active nodes."""
        window = block.grown(self.margin)
        tiles = [
            replace(t, nodes=t.nodes.compress(window.holds(t.nodes["position"]))) for t in tiles
        ]
        candidates, in_forest = stitch(tiles, self.resolution)
        owned = block.holds(candidates.points)
        active = candidates.nodes.compress(owned & ~candidates.nodes["faint"])
        graph = cleanup.without_duplicates(self._tidied(candidates, in_forest))
        return {
            **self._pieces(graph, owned[np.minimum(*graph.edges.T)]),
            "active": {"positions": active["position"], "evidence": active["evidence"]},
        }

    def _tidied(self, candidates: Graph, in_forest: Bools) -> Graph:
        options = self.options
        if options.is_single_tree:
            return single_tree(candidates)
        graph = candidates.keeping(in_forest) if options.tree else with_loops(candidates, in_forest)
        graph = cleanup.without_faint_tails(
            gaps.without_long_gaps(graph.in_reading_order(), options.max_gap)
        )
        graph = cleanup.without_spurs(graph)
        graph = gaps.with_bridges(graph, options.max_gap, loops=not options.tree)
        graph = cleanup.without_weak_branches(cleanup.without_weak_links(graph))
        graph = junctions.centred(junctions.merged(cleanup.reaching_borders(graph)))
        return cleanup.smoothed(cleanup.without_duplicates(graph))

    def _pieces(self, graph: Graph, owned: Bools) -> dict[str, Arrays]:
        """Chains of the owned edges, which stop where an edge of another block joins them."""
        own = graph.keeping(owned)
        chains = trace(own.edges, len(own.nodes), stops=own.degree != graph.degree)
        vertex, chain = chains.vertices()
        drawn, inferred = (chains.total(own.lengths * share) for share in (1, own.inferred))
        threshold = self.options.threshold
        sure = own.evidence >= threshold + SURE_SHARE * (1 - threshold)
        return {
            "topology": {
                "ends": own.nodes["id"][chains.ends],
                "seen_m": ((drawn - inferred) * self.resolution).astype(np.float32),
                "is_sure": chains.total(sure) > 0,
                "leaves": chains.total(cleanup.at_border(own)[own.edges].sum(axis=1)) > 0,
                "end_positions": own.points[chains.ends],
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
