"""The command that finds vehicles, and what it prints."""

from tiledroads.jobs.commands import Command, Totals, cluster_lines
from tiledroads.jobs.vehicles.options import VehicleOptions


def _summary(totals: Totals) -> list[str]:
    if not totals["observed_km2"]:
        return ["No vehicles: every pixel is no-data. Check the source, or give another --nodata."]
    classes = ", ".join(f"{count:,} {name}" for name, count in totals["classes"].items())
    frames, suffix = totals.get("frames", []), totals["output"].lower().rpartition(".")[2]
    lines = [
        f"{totals['vehicles']:,} vehicles in {100 * totals['observed_km2']:,.2f} ha: {classes}"
    ]
    if len(frames) > 1:
        counts = [frame["vehicles"] for frame in frames]
        lines = [
            f"{totals['vehicles']:,} vehicles in {len(frames):,} frames, from {min(counts):,} to "
            f"{max(counts):,} in each: {classes}",
            "A vehicle counts in every frame that shows it. To count each once, give an "
            "orthomosaic of the frames, or --frames mosaic for georeferenced ones.",
        ]
    if "road_km" in totals:
        on_roads = "They are on {road_km:,.2f} km of road; {off_road:,} off it were left out"
        lines.append(on_roads.format(**totals))
        if "edges" not in totals and suffix != "gpkg":
            lines.append(
                "That format holds one layer. Give --edges to write the counts on the roads."
            )
    has_table = "counts" in totals or suffix in ("gpkg", "csv")
    if (len(frames) > 1 or "zones" in totals) and not has_table:
        lines.append("That format holds one layer. Give --counts to write the table of counts.")
    return lines + (cluster_lines(totals) if "clusters" in totals else [])


COMMANDS = [
    Command(
        "vehicles",
        VehicleOptions,
        "Outline and count the vehicles in drone photographs or orthomosaics of 3 to 30 cm.",
        "ortho.tif --roads roads.gpkg -o vehicles.gpkg --report vehicles.html",
        _summary,
        estimate="estimate_vehicles",
    ),
]
