"""The command that finds vehicles."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

import tiledroads
from tiledroads.cli import summaries
from tiledroads.cli.commands import DryRun, Json, Overwrite, Page, Quiet, Sources, output_option
from tiledroads.cli.declare import with_options
from tiledroads.cli.tiled import Shell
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
    loses_counts = roads and not edges and not str(output).lower().endswith(".gpkg")
    hint = ["That format holds one layer. Give --edges to write the counts on the roads."]
    Shell(dry_run, overwrite, as_json, quiet).run(
        partial(tiledroads.vehicles, roads=roads),
        tiledroads.estimate_vehicles,
        sources,
        {"output": output, "edges": edges, "report": report},
        options,
        example="vehicles.gpkg",
        summary=lambda totals: _summary(totals) + (hint if loses_counts else []),
    )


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
