"""What the commands print: progress on stderr, results on stdout."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import typer

_LOG_EVERY_S = 20


class LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def progress_bar(unit: str, *, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and else a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    log = logging.getLogger("tiledroads")
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    console = Console(stderr=True)
    columns = SpinnerColumn(), BarColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("Planning", total=None)
    start = logged = time.monotonic()

    def update(done: int, total: int) -> None:
        nonlocal start, logged
        now, status = time.monotonic(), f"{done:,} of {total:,} {unit}"
        if not done:
            start = now
        elif done < total:
            rate = done / max(now - start, 1e-3)
            left = timedelta(seconds=round((total - done) / rate))
            status += f", {rate:.1f} a second" * (unit != "seconds") + f", {left} left"
        else:
            status += ", finishing"
        bar.update(task, completed=done, total=total, description=status)
        if not console.is_terminal and now - logged > _LOG_EVERY_S:
            logged = now
            log.info(status)

    if quiet or not console.is_terminal:
        yield update
        return
    with bar:
        yield update


def print_result(
    result: dict[str, Any], lines: list[str], *, as_json: bool, quiet: bool = False
) -> None:
    if as_json:
        typer.echo(json.dumps(result))
    elif not quiet:
        typer.echo("\n".join(lines))
