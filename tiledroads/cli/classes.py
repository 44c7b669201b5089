"""The commands that learn classes from labels."""

from collections.abc import Callable
from typing import Annotated, Any

import tiledroads
from tiledroads.cli.commands import DryRun, Json, Overwrite, Page, Quiet, Sources, output_option
from tiledroads.cli.declare import with_options
from tiledroads.cli.tiled import Shell
from tiledroads.jobs.landcover.options import LandcoverOptions
from tiledroads.jobs.texture.options import TextureOptions

_CLASSES = "The class raster: a path or an s3:// URL."
_SEGMENTS = "Also write polygons: .gpkg, .parquet, .geojson, .fgb or .shp."
Output = Annotated[str | None, output_option("OUT.tif", _CLASSES, "--output", "-o")]
Probability = Annotated[
    str | None, output_option("OUT.tif", "Also write a band of probabilities for each class.")
]


@with_options(LandcoverOptions)
def landcover(
    sources: Sources,
    output: Output = None,
    probability: Probability = None,
    segments: Annotated[str | None, output_option("OUT.gpkg", _SEGMENTS)] = None,
    report: Page = None,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Classify land cover from imagery and heights."""
    files = {"output": output, "probability": probability, "segments": segments, "report": report}
    Shell(dry_run, overwrite, as_json, quiet).run(
        tiledroads.landcover, tiledroads.estimate_landcover, sources, files, options, **_ALIKE
    )


@with_options(TextureOptions)
def texture(
    sources: Sources,
    output: Output = None,
    probability: Probability = None,
    report: Page = None,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Segment imagery by its texture."""
    files = {"output": output, "probability": probability, "report": report}
    Shell(dry_run, overwrite, as_json, quiet).run(
        tiledroads.texture, tiledroads.estimate_texture, sources, files, options, **_ALIKE
    )


def _summary(totals: dict[str, Any]) -> list[str]:
    mapped = sum(row["pixels"] for row in totals["classes"])
    if not mapped:
        return ["No classes: every pixel is no-data. Check the source, or give another --nodata."]
    lines = [
        f"{row['value']:>5}  {row['pixels'] / mapped:6.1%}  {row['name']}"
        for row in totals["classes"]
    ]
    if "segment_count" in totals:
        lines.append(f"{totals['segment_count']:,} segments")
    if "held_out" in totals:
        lines.append(f"Accuracy on held-out labels {totals['held_out']['overall_accuracy']:.3f}")
    return lines


_ALIKE: dict[str, Any] = {"example": "classes.tif", "summary": _summary}
EXAMPLES: dict[Callable[..., None], str] = {
    landcover: "scene.tif --training labels.gpkg --heights dsm.tif -o cover.tif",
    texture: "scene.tif --training labels.tif -o classes.tif --probability chances.tif",
}
