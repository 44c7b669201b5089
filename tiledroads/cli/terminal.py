"""What the commands print: progress on stderr, results on stdout."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import typer

_LOG_EVERY_S = 5.0, 60.0
"""The shortest and the longest pause between lines of progress."""
_log = logging.getLogger("tiledroads")


class LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


@dataclass
class _Count:
    """How far the work is. A call updates it, as a job's `progress`."""

    unit: str
    done: int = 0
    total: int | None = None
    start: float = 0

    def __call__(self, done: int, total: int) -> None:
        if self.total is None or not done:
            self.start = time.monotonic()
        self.done, self.total = done, total

    def status(self) -> str:
        if self.total is None:
            return "Planning"
        status = f"{self.done:,} of {self.total:,} {self.unit}"
        if self.done >= self.total:
            return f"{status}, finishing"
        if not self.done:
            return status
        rate = self.done / max(time.monotonic() - self.start, 1e-3)
        speed = f", {rate:.1f} a second" * (self.unit != "seconds")
        left = timedelta(seconds=round((self.total - self.done) / rate))
        return f"{status} ({self.done / self.total:.0%}){speed}, {left} left"


@contextmanager
def progress_bar(unit: str, *, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """Gives a job's `progress`: a bar on a terminal, and else a line of log now and then."""
    _log.setLevel(logging.WARNING if quiet else logging.INFO)
    count = _Count(unit)
    if quiet:
        yield count
    else:
        yield from _on_terminal(count) if sys.stderr.isatty() else _in_log(count)


def _on_terminal(count: _Count) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = SpinnerColumn(), BarColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(count.status(), total=None)

    def update(done: int, total: int) -> None:
        count(done, total)
        bar.update(task, completed=done, total=total, description=count.status())

    with bar:
        yield update


def _in_log(count: _Count) -> Iterator[Callable[[int, int], None]]:
    """Lines come by the clock, so that a stalled run shows too, and less often as it goes on."""
    start, stopped = time.monotonic(), threading.Event()
    shortest, longest = _LOG_EVERY_S

    def log() -> None:
        while not stopped.wait(min(max((time.monotonic() - start) / 10, shortest), longest)):
            if count.total is not None or time.monotonic() - start > longest:
                _log.info(count.status())

    threading.Thread(target=log, daemon=True).start()
    try:
        yield count
    finally:
        stopped.set()


def print_result(
    result: dict[str, Any], lines: list[str], *, as_json: bool, quiet: bool = False
) -> None:
    if as_json:
        typer.echo(json.dumps(result))
    elif not quiet:
        typer.echo("\n".join(lines))
