"""Stitching and tidying, one fixed block of the grid at a time.

Each decision on the graph looks a bounded way round itself, so a block with a margin decides as
the whole scene would. What has no bound is left to `topology`.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import shapely

from tiledroads.geo.box import Box
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch import borders, cleanup, gaps, junctions, overpasses
from tiledroads.jobs.roads.stitch.forest import SHORTEST_LOOP_M, single_tree, stitch, with_loops
from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.jobs.roads.stitch.pieces import ID_CELL
from tiledroads.jobs.roads.tiles.nodes import Rows, TileGraph
from tiledroads.kernels.arrays import Bools, round_up

BLOCK_SIDE = 16_384
_LEAST_HALVED = 8192**2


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
            junctions.REACH_M,
            borders.REACH_M,
            overpasses.REACH_M,
            16 * self.options.grid_spacing,  # Spurs, junctions and smoothing look a few nodes far.
        )
        return int(sum(reaches) / self.resolution)

    def blocks(self, regions: list[Box]) -> list[Box]:
        """The squares of the grid that the regions reach, whatever the tiles and workers are.

        A tree is decided all at once: a loop in it may be as long as the scene. Any other large
        scene that would be one block is cut in two, so that two cores can share it.
        """
        reached = [core.grown(64) for core in regions]
        whole = reduce(or_, reached).snapped(ID_CELL)
        if self.options.tree:
            return [whole]
        blocks = {block for box in reached for block in box.snapped(BLOCK_SIDE).split(BLOCK_SIDE)}
        if len(blocks) > 1 or whole.area < _LEAST_HALVED:
            return sorted(blocks)
        top, left, bottom, right = whole
        if bottom - top >= right - left:
            middle = round_up((top + bottom) / 2, ID_CELL)
            return [Box(top, left, middle, right), Box(middle, left, bottom, right)]
        middle = round_up((left + right) / 2, ID_CELL)
        return [Box(top, left, bottom, middle), Box(top, middle, bottom, right)]

    def window(self, block: Box) -> Box:
        """The ground whose tiles a block needs. A node can lie a little outside its own tile."""
        return block.grown(self.margin + 64)

    def __call__(
        self, block: Box, tiles: list[TileGraph], observed: shapely.Geometry
    ) -> tuple[Graph, Rows]:
        """The tidied graph of a block and its margin, and the active nodes in the block itself.

        `observed` is the ground that had imagery, as far as the margin at least.
        """
        near = block.grown(self.margin)
        tiles = [replace(t, nodes=t.nodes.compress(near.holds(t.nodes["position"]))) for t in tiles]
        candidates, in_forest = stitch(tiles, self.resolution)
        is_active = block.holds(candidates.points) & ~candidates.nodes["faint"]
        return self._tidied(candidates, in_forest, observed), candidates.nodes.compress(is_active)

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
        graph = junctions.with_tapered_ramps(cleanup.without_duplicates(graph))
        graph = cleanup.smoothed(cleanup.without_kinks(graph))
        if options.evidence != "fcm":  # Its many small loops are roofs and yards.
            graph = junctions.with_round_rings(graph)
        graph = cleanup.without_duplicates(borders.reaching_the_edge(graph, observed))
        return graph if options.tree else overpasses.separated(graph, observed)
