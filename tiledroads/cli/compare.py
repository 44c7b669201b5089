"""The command that compares a new network with an existing one."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import tiledroads
from tiledroads.cli.commands import Json, Overwrite, Page, Quiet, output_option
from tiledroads.cli.declare import with_options
from tiledroads.cli.terminal import print_result
from tiledroads.jobs.compare.options import CompareOptions

_SUMMARY = (
    "new           {new_km:10,.2f} km in {new_roads:,} road(s)",
    "matched       {matched_km:10,.2f} km, once a median offset of {offset_m:g} m is removed",
    "not_seen      {not_seen_km:10,.2f} km",
    "not_observed  {not_observed_km:10,.2f} km",
    "The merged network has {edges:,} edges and {nodes:,} nodes",
)


@with_options(CompareOptions)
def compare(
    new: Annotated[str, typer.Argument(help="The roads in the imagery, as from extract.")],
    existing: Annotated[str, typer.Argument(help="Any line layer in any CRS, or an .osm.pbf.")],
    output: Annotated[
        str, output_option("OUT.gpkg", "The changes, and the merged network.", "--output", "-o")
    ],
    report: Page = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Find which roads are new, and merge them into the existing network."""
    result = tiledroads.compare(
        new, existing, output, report=report, overwrite=overwrite, **options
    )
    written = {role: name for role, name in {"output": output, "report": report}.items() if name}
    lines = [line.format(**result.totals) for line in _SUMMARY]
    lines += [f"Wrote {name}" for name in written.values()]
    print_result({**written, **result.totals}, lines, as_json=as_json, quiet=quiet)


EXAMPLES: dict[Callable[..., None], str] = {
    compare: "roads.gpkg region.osm.pbf -o changes.gpkg --report changes.html"
}
