"""The commands that learn classes from labels."""

from collections.abc import Callable
from typing import Annotated, Any

import tiledroads
from tiledroads.cli import summaries
from tiledroads.cli.commands import DryRun, Json, Overwrite, Page, Quiet, Sources, output_option
from tiledroads.cli.declare import with_options
from tiledroads.cli.terminal import print_result, progress_bar
from tiledroads.errors import InputError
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
    _run("landcover", sources, files, options, dry_run, overwrite, as_json, quiet)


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
    _run("texture", sources, files, options, dry_run, overwrite, as_json, quiet)


def _run(
    job: str,
    sources: list[str],
    files: dict[str, str | None],
    options: dict[str, Any],
    dry_run: bool,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    if dry_run:
        size = getattr(tiledroads, f"estimate_{job}")(sources, **options)
        return print_result(size, summaries.estimate(size), as_json=as_json)
    if files["output"] is None:
        raise InputError("Name the output, as in -o classes.tif.")
    with progress_bar("tiles", quiet=quiet) as progress:
        classify = getattr(tiledroads, job)
        totals = classify(
            sources, **files, overwrite=overwrite, progress=progress, **options
        ).summary()
    written = {role: name for role, name in files.items() if name}
    lines = [*_summary(totals), *(f"Wrote {name}" for name in written.values())]
    return print_result(written | totals, lines, as_json=as_json, quiet=quiet)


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


EXAMPLES: dict[Callable[..., None], str] = {
    landcover: "scene.tif --training labels.gpkg --heights dsm.tif -o cover.tif",
    texture: "scene.tif --training labels.tif -o classes.tif --probability chances.tif",
}
