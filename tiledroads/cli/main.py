"""The commands, and their exit codes: 0 whole output, 2 input refused, 1 run failed."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import tiledroads
from tiledroads.cli.declare import with_options
from tiledroads.cli.terminal import network_line, progress_bar, report, score_line
from tiledroads.errors import InputError, TiledroadsError
from tiledroads.jobs.roads.options import ClusterOptions, RoadOptions

app = typer.Typer(
    help=tiledroads.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="Rasters, folders or globs. Several make one mosaic."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace outputs that exist.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print no progress and no summary.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tiledroads {tiledroads.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(epilog="Example: tiledroads extract scene.tif -o roads.gpkg")
@with_options(RoadOptions)
def extract(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="The GeoPackage to write.")],
    active_nodes: Annotated[
        Path | None, typer.Option(help="A second GeoPackage, for the active nodes.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Extract a routable road network."""
    from tiledroads.geo.files import check_outputs

    check_outputs([output, active_nodes], ".gpkg", sources=sources, overwrite=overwrite)
    with progress_bar(quiet=quiet) as progress:
        roads = tiledroads.extract(sources, progress=progress, **options)
        roads.to_file(output, active_nodes=active_nodes, overwrite=overwrite)
    summary = roads.summary()
    lines = [network_line(summary), *(f"Wrote {path}" for path in (output, active_nodes) if path)]
    report({"output": str(output), **summary}, lines, as_json=as_json, quiet=quiet)


@app.command(epilog="Example: tiledroads clusters scene.tif -o sheet.png")
@with_options(ClusterOptions)
def clusters(
    sources: Sources,
    output: Annotated[Path, typer.Option("--output", "-o", help="The PNG to write.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **options: Any,
) -> None:
    """Draw the numbered colour clusters, to pick --road-clusters from."""
    from tiledroads.geo.files import check_outputs

    check_outputs([output], ".png", sources=sources, overwrite=overwrite)
    sheet = tiledroads.clusters(sources, **options)
    sheet.to_file(output, overwrite=overwrite)
    summary = sheet.summary()
    row = "{number:>2}  colour {colour!s:<16} {area:4.0%} of the area, {road_share:3.0%} road"
    lines = [row.format(**cluster) for cluster in summary["clusters"]]
    lines += [
        f"Suggested: --road-clusters {','.join(map(str, sheet.suggested))}",
        f"Wrote {output}",
    ]
    report({"output": str(output), **summary}, lines, as_json=as_json, quiet=quiet)


@app.command(epilog="Example: tiledroads score roads.gpkg truth.geojson")
def score(
    proposal: Annotated[Path, typer.Argument(help="The network to score.")],
    truth: Annotated[Path, typer.Argument(help="The true centrelines, in any CRS.")],
    as_json: Json = False,
) -> None:
    """Score a road network against the truth."""
    result = asdict(tiledroads.score(proposal, truth))
    report(result, [score_line(result)], as_json=as_json)


@app.command(epilog="Example: tiledroads demo")
def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path("demo-output"),
    overwrite: Overwrite = False,
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Generate a town, extract its roads, and score them."""
    with progress_bar(quiet=quiet) as progress:
        run = tiledroads.run_demo(folder, overwrite=overwrite, progress=progress)
    summary, result = run.roads.summary(), asdict(run.score)
    paths = {role: str(path) for role, path in run.paths.items()}
    lines = [network_line(summary), score_line(result)]
    lines += [f"{role:<8} {path}" for role, path in paths.items()]
    report({**summary, "score": result, "paths": paths}, lines, as_json=as_json, quiet=quiet)


def main() -> None:
    try:
        app(prog_name="tiledroads")
    except TiledroadsError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
