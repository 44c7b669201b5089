"""The command that finds vehicles."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import tiledroads
from tiledroads.cli import summaries
from tiledroads.cli.commands import DryRun, Json, Overwrite, Page, Quiet, Sources, output_option
from tiledroads.cli.declare import with_options
from tiledroads.cli.terminal import print_result, progress_bar
from tiledroads.errors import InputError
from tiledroads.jobs.vehicles.options import VehicleOptions

_OUTPUT = "The vehicles: .gpkg, .parquet, .geojson, .fgb or .shp; a path or an s3:// URL."
_ROADS = "Keep the vehicles near these lines, and count them on each: any line layer in any CRS."
_EDGES = "Also write the roads with their counts. A .gpkg output has them as a layer."


@with_options(VehicleOptions)
def vehicles(
    sources: Sources,
    output: Annotated[str | None, output_option("OUT", _OUTPUT, "--output", "-o")] = None,
    roads: Annotated[
        str | None, typer.Option(metavar="NETWORK", help=_ROADS, rich_help_panel="Vehicles")
    ] = None,
    edges: Annotated[str | None, output_option("OUT", _EDGES)] = None,
    report: Page = None,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Outline the vehicles in drone or aerial imagery of 3 to 30 cm."""
    if dry_run:
        size = tiledroads.estimate_vehicles(sources, **options)
        return print_result(size, summaries.estimate(size), as_json=as_json)
    if output is None:
        raise InputError("Name the output, as in -o vehicles.gpkg.")
    files: dict[str, Any] = {"output": output, "edges": edges, "report": report}
    with progress_bar("tiles", quiet=quiet) as progress:
        totals = tiledroads.vehicles(
            sources, **files, roads=roads, overwrite=overwrite, progress=progress, **options
        ).totals
    written = {role: name for role, name in files.items() if name}
    lines = [*_summary(totals), *(f"Wrote {name}" for name in written.values())]
    if roads and not edges and not output.lower().endswith(".gpkg"):
        lines.append("That format holds one layer. Give --edges to write the counts on the roads.")
    return print_result(written | totals, lines, as_json=as_json, quiet=quiet)


def _summary(totals: dict[str, Any]) -> list[str]:
    if not totals["observed_km2"]:
        return ["No vehicles: every pixel is no-data. Check the source, or give another --nodata."]
    classes = ", ".join(f"{count:,} {name}" for name, count in totals["classes"].items())
    lines = [
        f"{totals['vehicles']:,} vehicles in {100 * totals['observed_km2']:,.2f} ha: {classes}"
    ]
    if "road_km" in totals:
        on_roads = "They are on {road_km:,.2f} km of road; {off_road:,} off it were left out"
        lines.append(on_roads.format(**totals))
    return lines + (summaries.clusters(totals) if "clusters" in totals else [])


EXAMPLES: dict[Callable[..., None], str] = {
    vehicles: "ortho.tif --roads roads.gpkg -o vehicles.gpkg --report vehicles.html"
}
