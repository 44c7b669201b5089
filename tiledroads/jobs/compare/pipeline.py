"""The comparison: read, find the junctions, match, merge, rank."""

import logging
import os
from dataclasses import asdict
from typing import Any

from tiledroads.errors import InputError
from tiledroads.geo.crs import parse_crs
from tiledroads.geo.storage.outputs import Staging, check_distinct, check_output
from tiledroads.geo.storage.paths import PathLike, short_name
from tiledroads.geo.vectors.formats import file_and_layer
from tiledroads.geo.vectors.layers import write_layers
from tiledroads.geo.vectors.shapes import Vector
from tiledroads.jobs.compare.changes import find_changes
from tiledroads.jobs.compare.comparison import SUFFIXES, Comparison
from tiledroads.jobs.compare.inputs import observed_area, read_layers
from tiledroads.jobs.compare.layers import Outcome
from tiledroads.jobs.compare.merging import merge
from tiledroads.jobs.compare.noding import edges_of, without_repeats
from tiledroads.jobs.compare.options import CompareOptions
from tiledroads.jobs.compare.ranking import review_columns
from tiledroads.jobs.roads.network import RoadNetwork
from tiledroads.jobs.timings import timed
from tiledroads.options import flag
from tiledroads.version import VERSION

_log = logging.getLogger(__name__)


def compare(
    new: RoadNetwork | Vector,
    existing: RoadNetwork | Vector,
    output: PathLike | None = None,
    *,
    report: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Comparison:
    """Find which roads of `new` are not in `existing`, and merge them into it.

    Each is a result of `extract`, a GeoDataFrame, a vector file or an `.osm.pbf`, in any CRS. The
    keywords are the options of `tiledroads compare`, with underscores: `max_offset=30`. Raises
    `InputError` for what cannot be used.
    """
    chosen = CompareOptions.from_keywords(options)
    files = [file_and_layer(x)[0] for x in (new, existing) if isinstance(x, str | os.PathLike)]
    check_distinct([output, report], files)
    for name, suffixes in ((output, SUFFIXES), (report, (".html",))):
        if name is not None:
            check_output(name, suffixes, overwrite=overwrite)

    timings: dict[str, float] = {}
    outcome = _outcome(new, existing, chosen, timings)
    settings = {flag(key): str(value) for key, value in asdict(chosen).items() if value is not None}
    about = {"version": VERSION, "options": settings, "sources": list(map(short_name, files))}
    result = Comparison(outcome.layers(), outcome.totals(), about)
    if not result.totals["matched_km"] and len(outcome.new.ids) and len(outcome.old.ids):
        _log.warning("No road matches. Check the CRS of each layer, or raise --max-offset.")
    with Staging(overwrite=overwrite) as staging:
        if output is not None:
            with timed(timings, "write"):
                write_layers(staging.scratch(output, SUFFIXES), result.layers, about)
        if report is not None:
            from tiledroads.jobs.compare.reporting import report_page

            staging.scratch(report, (".html",)).write_bytes(report_page(outcome, result, timings))
    return result


def _outcome(
    source: RoadNetwork | Vector,
    existing: RoadNetwork | Vector,
    options: CompareOptions,
    timings: dict[str, float],
) -> Outcome:
    crs = parse_crs(options.crs, "--crs") if options.crs else None
    with timed(timings, "read"):
        new, old = read_layers(source, existing)
        area = observed_area(source, new.plane)
    if crs is not None and (old.crs is None or not (crs.is_projected or crs.is_geographic)):
        raise InputError(f"The layers cannot be placed in {crs.name}. Leave out --crs.")
    with timed(timings, "junctions"):
        found = without_repeats(
            edges_of(new, join_crossings=options.join_crossings)[0], new.strings
        )
        mapped, own_ids = edges_of(old, join_crossings=options.join_crossings)
    with timed(timings, "match"):
        changes = find_changes(new, found, old, mapped, area, options)
    with timed(timings, "merge and rank"):
        merged = merge(new, old, mapped, changes, options.tolerance)
        review = review_columns(new, changes, merged)
    return Outcome(new, old, own_ids, changes, merged, review, crs or old.crs)
