"""The road pipeline: plan, fit, map, gather, stitch, finish."""

from functools import partial
from typing import Any

from tiledroads.engine.layers import ALIGN, Layer, Region, Task, gather
from tiledroads.engine.run import Progress, embedded, plan_regions
from tiledroads.geo.mosaic import Mosaic
from tiledroads.geo.sources import Sources
from tiledroads.jobs.roads import gaps, junctions, tidy
from tiledroads.jobs.roads.evidence import ShapeEvidence, fit_evidence
from tiledroads.jobs.roads.finish import to_network
from tiledroads.jobs.roads.fit import COARSEST_M
from tiledroads.jobs.roads.mask import RoadMask
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.roads.options import RoadOptions
from tiledroads.jobs.roads.stitch import single_tree, stitch, with_loops
from tiledroads.jobs.roads.tile import TileGatherer, TileGraph
from tiledroads.kernels.arrays import round_up


def extract(source: Sources, *, progress: Progress | None = None, **options: Any) -> RoadNetwork:
    """Extract one road network from a raster, or from several as a mosaic.

    The options are those of `tiledroads extract`, with underscores: `evidence="fcm"`,
    `road_clusters=[2, 5]`, `max_gap=20`. `progress` is told the tiles done and their number.
    Raises `InputError` for a source or an option that cannot be used.
    """
    chosen = RoadOptions.from_keywords(options)
    mosaic = Mosaic.open(source, chosen, coarsest=COARSEST_M, is_mask=chosen.evidence == "mask")
    return join_tiles(map_tiles(mosaic, chosen, progress), mosaic, chosen)


def map_tiles(
    mosaic: Mosaic, options: RoadOptions, progress: Progress | None = None
) -> list[TileGraph]:
    with embedded(options.workers) as engine:
        stretch, to_evidence = fit_evidence(mosaic, options, engine)
        to_mask = RoadMask(options)
        to_graph = TileGatherer(options, mosaic.grid.resolution)
        halo = to_evidence.reach + round_up(to_mask.reach + to_graph.reach, ALIGN)

        def tasks_of(region: Region) -> list[Task]:
            image = Layer.read(partial(mosaic.read, stretch=stretch), region, halo=halo, planes=4)
            evidence = image.map(to_evidence, reach=to_evidence.reach, planes=1)
            mask = evidence.map(to_mask, reach=to_mask.reach, planes=1)
            for_width = [image] if isinstance(to_evidence, ShapeEvidence) else []
            return gather(to_graph, mask, evidence, *for_width, reach=to_graph.reach)

        return engine.run(tasks_of, plan_regions(mosaic, options.tile_size), progress)


def join_tiles(tiles: list[TileGraph], mosaic: Mosaic, options: RoadOptions) -> RoadNetwork:
    candidates, in_forest = stitch(tiles, mosaic.grid.resolution)
    if options.is_single_tree:
        graph = single_tree(candidates)
    else:
        graph = candidates.keeping(in_forest) if options.tree else with_loops(candidates, in_forest)
        graph = tidy.without_faint_tails(gaps.without_long_gaps(graph, options.max_gap))
        graph = gaps.with_bridges(
            tidy.without_spurs(graph), options.max_gap, loops=not options.tree
        )
        graph = tidy.without_islands(graph, options.threshold)
        graph = junctions.centred(junctions.merged(tidy.reaching_borders(graph)))
        graph = tidy.smoothed(tidy.without_doubles(graph))
    observed = sum(tile.observed for tile in tiles)
    graph = tidy.without_doubles(graph)
    return to_network(
        graph, candidates, mosaic, simplify=not options.is_single_tree, observed=observed
    )
