"""What the commands print: progress on stderr, results on stdout."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    hidden = quiet or not console.is_terminal
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("Tiles", total=None)
    if not hidden:
        bar.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        if not hidden:
            bar.stop()


def report(result: dict[str, Any], lines: list[str], *, as_json: bool, quiet: bool = False) -> None:
    if as_json:
        typer.echo(json.dumps(result))
    elif not quiet:
        typer.echo("\n".join(lines))


def network_line(summary: dict[str, Any]) -> str:
    if not summary["observed_km2"]:
        return "No roads: every pixel is no-data. Check the source, or give another --nodata."
    return (
        "{length_km:,.1f} km of road in {observed_km2:,.2f} km2: "
        "{edges:,} edges and {nodes:,} nodes".format(**summary)
    )


def score_line(score: dict[str, Any]) -> str:
    return (
        "F1 {f1:.3f} (completeness {completeness:.3f}, correctness {correctness:.3f}), "
        "APLS {apls:.3f}".format(**score)
    )
