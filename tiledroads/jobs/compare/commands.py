"""The commands `compare` and `score`, and what they print."""

from tiledroads.jobs.commands import Command, Totals, class_score_lines, network_score_lines
from tiledroads.jobs.compare.options import CompareOptions, ScoreOptions

_SUMMARY = (
    "new              {new_km:10,.2f} km in {new_roads:,} road(s)",
    "matched          {matched_km:10,.2f} km, once a median offset of {offset_m:g} m is removed",
    "not_seen         {not_seen_km:10,.2f} km",
    "not_observed     {not_observed_km:10,.2f} km",
    "not_mapped_area  {not_mapped_area_km:10,.2f} km",
    "Merged {merged_roads:,} road(s) of {merged_km:,.2f} km. "
    "The network has {edges:,} edges and {nodes:,} nodes",
)


def _score(result: Totals) -> list[str]:
    if "precision" not in result:
        return class_score_lines(result) if "kappa" in result else network_score_lines(result)
    return [
        "F1 {f1:.3f} (precision {precision:.3f}, recall {recall:.3f})".format(**result),
        "{matched:,} of {proposed:,} {compared} match one of {true:,} true".format(**result),
    ]


def _changes(totals: Totals) -> list[str]:
    return [line.format(**totals) for line in _SUMMARY]


COMMANDS = [
    Command(
        "compare",
        CompareOptions,
        "Find which roads are new, and merge them into the existing network.",
        "roads.gpkg region.osm.pbf -o changes.gpkg --report changes.html",
        _changes,
    ),
    Command(
        "score",
        ScoreOptions,
        "Score a road network, polygons or a raster against the truth.",
        "roads.gpkg truth.geojson",
        _score,
    ),
]
