"""The command that finds vehicles, and what it prints."""

from tiledroads.jobs.commands import Command, Totals, cluster_lines
from tiledroads.jobs.vehicles.options import VehicleOptions


def _summary(totals: Totals) -> list[str]:
    if not totals["observed_km2"]:
        return ["No vehicles: every pixel is no-data. Check the source, or give another --nodata."]
    classes = ", ".join(f"{count:,} {name}" for name, count in totals["classes"].items())
    lines = [
        f"{totals['vehicles']:,} vehicles in {100 * totals['observed_km2']:,.2f} ha: {classes}"
    ]
    if "road_km" in totals:
        on_roads = "They are on {road_km:,.2f} km of road; {off_road:,} off it were left out"
        lines.append(on_roads.format(**totals))
        if "edges" not in totals and not totals["output"].lower().endswith(".gpkg"):
            lines.append(
                "That format holds one layer. Give --edges to write the counts on the roads."
            )
    return lines + (cluster_lines(totals) if "clusters" in totals else [])


COMMANDS = [
    Command(
        "vehicles",
        VehicleOptions,
        "Outline the vehicles in drone or aerial imagery of 3 to 30 cm.",
        "ortho.tif --roads roads.gpkg -o vehicles.gpkg --report vehicles.html",
        _summary,
        estimate="estimate_vehicles",
    ),
]
