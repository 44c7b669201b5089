"""The commands that learn classes from labels, and what they print."""

from tiledroads.jobs.commands import Command, Totals
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.jobs.texture.options import TextureOptions


def _summary(totals: Totals) -> list[str]:
    mapped = sum(row["pixels"] for row in totals["classes"])
    if not mapped:
        return ["No classes: every pixel is no-data. Check the source, or give another --nodata."]
    lines = [
        f"{row['value']:>5}  {row['pixels'] / mapped:6.1%}  {row['name']}"
        for row in totals["classes"]
    ]
    if "segment_count" in totals:
        lines.append(f"{totals['segment_count']:,} segments")
    if "zone_count" in totals:
        lines.append(f"{totals['zone_count']:,} zones")
    if "method" in totals:
        lines.append(f"Method {totals['method']}")
    if "held_out" in totals:
        lines.append(f"Accuracy on held-out labels {totals['held_out']['overall_accuracy']:.3f}")
    return lines


COMMANDS = [
    Command(
        "landcover",
        LandcoverOptions,
        "Classify land cover from imagery and heights.",
        "scene.tif --training labels.gpkg --heights laser/ -o cover.tif",
        _summary,
        estimate="estimate_landcover",
    ),
    Command(
        "texture",
        TextureOptions,
        "Segment imagery by its texture.",
        "scene.tif --training labels.tif -o classes.tif --probability chances.tif",
        _summary,
        estimate="estimate_texture",
    ),
]
