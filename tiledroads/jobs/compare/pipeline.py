"""The comparison: read, find the junctions, match, rank, merge, write."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from tiledroads.assess.noding import without_repeats
from tiledroads.engine.cluster import engine_for
from tiledroads.engine.run import Engine
from tiledroads.errors import InputError
from tiledroads.geo.crs import parse_crs
from tiledroads.geo.storage.outputs import Staging, check_distinct, suffix_of
from tiledroads.geo.storage.paths import short_name
from tiledroads.geo.vectors.formats import file_and_layer
from tiledroads.geo.vectors.layers import SUFFIXES
from tiledroads.jobs.compare import review
from tiledroads.jobs.compare.blocks import Blocks, Partition, Side
from tiledroads.jobs.compare.changes import find_changes, is_near
from tiledroads.jobs.compare.comparison import Comparison, check_editable
from tiledroads.jobs.compare.inputs import RoadLayer, read_area, read_both
from tiledroads.jobs.compare.junctions import edges_of
from tiledroads.jobs.compare.merging import find_candidates, merge
from tiledroads.jobs.compare.options import COMPARISON_FILES, TASK_FILES, CompareOptions
from tiledroads.jobs.compare.ranking import rank_roads
from tiledroads.jobs.compare.segments import halo_for
from tiledroads.jobs.compare.tables import Outcome
from tiledroads.jobs.driver import check_outputs, timed
from tiledroads.jobs.saving import protect_inputs
from tiledroads.kernels.arrays import Ints
from tiledroads.options import flag, takes
from tiledroads.version import VERSION


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Find which roads of `new` are not in `existing`, and merge the likely ones into it.

    Returns
    -------
    Comparison
        With the GeoDataFrames `changes`, `edges` and `nodes`, and `to_networkx` and `to_file`.

    Examples
    --------
    >>> result = tiledroads.compare(tiledroads.extract("scene.tif"), "town.osm.pbf")
    >>> result.changes.query("rank <= 20")
    >>> result.to_file("new-roads.osc")
    """
    files = [file_and_layer(x)[0] for x in (options.new, options.existing) if isinstance(x, str)]
    _check(options, files)
    decisions = review.read_decisions(options.decisions) if options.decisions else None
    mosaic = review.open_imagery(options)
    rasters = mosaic.paths if mosaic else []
    check_distinct(options.with_role("output").values(), rasters)
    timings: dict[str, float] = {}
    with engine_for(options) as engine, Staging(overwrite=options.overwrite) as staging:
        with timed(timings, "read"):
            new, old = _read(options)
        outcome = _compare(new, old, decisions, options, engine, timings)
        settings = options.with_role("fit", "join")
        settings = {flag(key): str(value) for key, value in settings.items()}
        about = {"version": VERSION, "options": settings, "sources": list(map(short_name, files))}
        result = Comparison(outcome.layers(), outcome.totals(), about, outcome)
        protect_inputs(result, options, [*files, *rasters])
        if not result.totals["matched_km"] and len(new) and len(old):
            logging.getLogger("tiledroads").warning(
                "No road matches. Check the CRS of each layer, or raise --max-offset."
            )
        if options.output:
            path = staging.scratch(options.output, COMPARISON_FILES)
            with timed(timings, "write"):
                is_one_layer = options.changes_only and path.suffix != ".osc"
                result.write(path, "changes" if is_one_layer else None)
        if options.maproulette:
            result.write_tasks(staging.scratch(options.maproulette, TASK_FILES))
        if options.report:
            if mosaic is None:
                page = review.overview_page(outcome, result, timings)
            else:
                page = review.review_page(outcome, result, decisions, mosaic, engine)
            staging.scratch(options.report, (".html",)).write_bytes(page)
    return result


def _check(options: CompareOptions, files: list[str]) -> None:
    check_outputs(options, files)
    if options.imagery is not None and not options.report:
        raise InputError("--imagery is shown on the review page. Name the page with --report.")
    if options.changes_only and suffix_of(options.output or ".osc") not in (*SUFFIXES, ".osc", ""):
        raise InputError(f"{options.output} would hold the whole network. Drop --changes-only.")


def _read(options: CompareOptions) -> tuple[RoadLayer, RoadLayer]:
    is_osc = suffix_of(options.output or "") == ".osc"
    new, old = read_both(options.new, options.existing, only_near=options.changes_only or is_osc)
    if is_osc:
        check_editable(old)
    if options.mapped_area is not None:
        old = replace(old, coverage=read_area(options.mapped_area, old))
    return new, old


def _in_blocks(
    new: RoadLayer, old: RoadLayer, options: CompareOptions, engine: Engine
) -> tuple[Blocks, Ints | None]:
    """Both layers with their edges, and the ids that EXISTING gives its nodes, if it has any."""
    halo = halo_for(options.max_offset + options.tolerance)
    with ThreadPoolExecutor(2) as both:
        ours, theirs = both.map(lambda layer: Partition(layer, halo), (new, old))
    found = edges_of(ours, engine, join_crossings=options.join_crossings)[0]
    new_side = Side(ours, without_repeats(found, new.lines), np.ones(len(new), bool))
    mapped, own_ids = edges_of(theirs, engine, join_crossings=options.join_crossings)
    old_side = Side(theirs, mapped, is_near(old, new, halo))  # The map may be of a whole country.
    return Blocks(new_side, old_side, engine), own_ids


def _compare(
    new: RoadLayer,
    old: RoadLayer,
    decisions: review.Decisions | None,
    options: CompareOptions,
    engine: Engine,
    timings: dict[str, float],
) -> Outcome:
    crs = parse_crs(options.crs, "--crs") if options.crs else None
    if crs is not None and (old.crs is None or not (crs.is_projected or crs.is_geographic)):
        raise InputError(f"The layers cannot be placed in {crs.name}. Leave out --crs.")
    with timed(timings, "junctions"):
        blocks, own_ids = _in_blocks(new, old, options, engine)
    with timed(timings, "match"):
        changes = find_changes(blocks, options)
        candidates = find_candidates(blocks, changes, options.tolerance)
    mapped = blocks.existing.edges
    del blocks  # With its temporary files, and the edges of NEW.
    with timed(timings, "rank and merge"):
        ranking = rank_roads(new, mapped, changes, candidates)
        fingerprint = review.fingerprint(new, old, candidates, ranking)
        if decisions is None:
            is_merged = ranking.likelihood >= options.min_likelihood
        else:
            is_merged = decisions.accepted(fingerprint, len(ranking.rank))
        is_chosen = is_merged[ranking.road]
        merged = merge(old, mapped, candidates, is_chosen, options.tolerance)
    return Outcome(
        new,
        old,
        own_ids,
        changes,
        candidates,
        ranking,
        is_chosen,
        merged,
        fingerprint,
        crs or old.crs,
    )
