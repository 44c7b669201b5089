"""The commands. Each is a thin shell round one Python function."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import tiledroads
from tiledroads.cli import summaries
from tiledroads.cli.declare import with_options
from tiledroads.cli.terminal import print_result, progress_bar
from tiledroads.cli.tiled import Shell
from tiledroads.jobs.roads.options import ClusterOptions, EvaluateOptions, RoadOptions, TrainOptions


def output_option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="Output")


Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Rasters, URLs, folders, globs, @list.txt or STAC. Several make one mosaic.",
    ),
]
Overwrite = Annotated[bool, output_option("", "Replace outputs that exist.", "--overwrite")]
Json = Annotated[bool, output_option("", "Print the result as one JSON object.", "--json")]
Quiet = Annotated[bool, output_option("", "Print no progress and no summary.", "--quiet")]
Page = Annotated[str | None, output_option("OUT.html", "Also write a page to look at.")]
DryRun = Annotated[
    bool, output_option("", "Read only the headers, and print the size of the job.", "--dry-run")
]
_FORMATS = ".gpkg, .parquet, .geojson, .fgb, .shp or .graphml; a path or an s3:// URL."


@with_options(RoadOptions)
def extract(
    sources: Sources,
    output: Annotated[
        str | None, output_option("OUT", f"The network: {_FORMATS}", "--output", "-o")
    ] = None,
    active_nodes: Annotated[
        str | None, output_option("OUT", "Also write the active nodes.")
    ] = None,
    mask: Annotated[str | None, output_option("OUT.tif", "Also write the road mask.")] = None,
    membership: Annotated[
        str | None,
        output_option("OUT.tif", "Also write each pixel's membership of the roads, 0 to 1."),
    ] = None,
    report: Page = None,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Extract a routable road network."""
    rasters = {"mask": mask, "membership": membership}
    Shell(dry_run, overwrite, as_json, quiet).run(
        tiledroads.extract,
        tiledroads.estimate,
        sources,
        {"output": output, "active_nodes": active_nodes, **rasters, "report": report},
        options,
        example="roads.gpkg",
        summary=summaries.network,
    )


@with_options(ClusterOptions)
def clusters(
    sources: Sources,
    output: Annotated[str, output_option("SHEET.png", "The picture to write.", "--output", "-o")],
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Draw the numbered colour clusters, to pick --road-clusters from."""
    summary = tiledroads.clusters(sources, output, overwrite=overwrite, **options).summary()
    lines = [*summaries.clusters(summary), f"Wrote {output}"]
    print_result({"output": output, **summary}, lines, as_json=as_json, quiet=quiet)


@with_options(TrainOptions)
def train(
    sources: Sources,
    roads: Annotated[
        str,
        typer.Option(
            metavar="VECTOR",
            help="Centrelines, which may lack roads and lie some metres off. Or a folder with a "
            "file of them named after each image.",
            rich_help_panel="Training",
        ),
    ],
    output: Annotated[str, output_option("MODEL.onnx", "The model to write.", "--output", "-o")],
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Fine-tune the model on your imagery and your road layer."""
    with progress_bar("seconds", quiet=quiet) as progress:
        result = asdict(
            tiledroads.train(
                sources, roads, output, overwrite=overwrite, progress=progress, **options
            )
        )
    lines = [*summaries.training(result), f"Wrote {output}"]
    print_result({"output": output, **result}, lines, as_json=as_json, quiet=quiet)


def score(
    proposal: Annotated[str, typer.Argument(help="A network, polygons, or a raster of classes.")],
    truth: Annotated[str, typer.Argument(help="The truth, of the same kind, in any CRS.")],
    buffer: Annotated[
        float, typer.Option(metavar="METRES", help="Lines this close match each other.")
    ] = 5.0,
    min_iou: Annotated[
        float, typer.Option(metavar="SHARE", help="Polygons that overlap this much match.")
    ] = 0.4,
    as_json: Json = False,
) -> None:
    """Score a road network, polygons or a raster against the truth."""
    result = asdict(tiledroads.score(proposal, truth, buffer_m=buffer, min_iou=min_iou))
    print_result(result, summaries.score(result), as_json=as_json)


@with_options(EvaluateOptions)
def evaluate(
    sources: Sources,
    truth: Annotated[
        str,
        typer.Option(metavar="FILE", help="True centrelines, or a mask.", rich_help_panel="Truth"),
    ],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score the road mask before and after morphology, and the active nodes."""
    result = asdict(tiledroads.evaluate(sources, truth, **options))
    print_result(result, summaries.evaluation(result), as_json=as_json)


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path("demo-output"),
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Generate a town, extract its roads, and score them."""
    with progress_bar("tiles", quiet=quiet) as progress:
        run = tiledroads.run_demo(folder, overwrite=overwrite, progress=progress)
    totals, result = run.roads.totals, asdict(run.score)
    paths = {role: str(path) for role, path in run.paths.items()}
    lines = [*summaries.network(totals), *summaries.lines(result)]
    lines += [f"{role:<8} {path}" for role, path in paths.items()]
    print_result({**totals, "score": result, "paths": paths}, lines, as_json=as_json, quiet=quiet)


EXAMPLES: dict[Callable[..., None], str] = {
    extract: "scene.tif -o roads.gpkg --report roads.html",
    clusters: "scene.tif -o sheet.png",
    train: "scene.tif --roads mapped.gpkg --minutes 10 -o mine.onnx",
    score: "roads.gpkg truth.geojson",
    evaluate: "scene.tif --truth truth.geojson --evidence fcm",
    demo: "demo-output",
}
