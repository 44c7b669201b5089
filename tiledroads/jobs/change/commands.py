"""The command for road change, and what it prints."""

from tiledroads.jobs.change.options import ChangeOptions
from tiledroads.jobs.commands import Command, Totals


def _change_lines(totals: Totals) -> list[str]:
    lines = [
        "{new_km:,.2f} km of road is new, {gone_km:,.2f} km gone and {unchanged_km:,.2f} km "
        "unchanged, in {observed_km2:,.2f} km2 seen at both dates".format(**totals)
    ]
    if totals["not_observed_km"]:
        lines.append("{not_observed_km:,.2f} km has imagery at one date only".format(**totals))
    return lines


COMMANDS = [
    Command(
        "change",
        ChangeOptions,
        "Find the roads that were built or removed between two dates.",
        "--before 2019.tif --after 2024.tif -o changes.gpkg --report changes.html",
        _change_lines,
        estimate="estimate_change",
    )
]
