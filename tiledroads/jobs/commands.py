"""How a job declares its commands, and the lines of text that several of them print.

The command line finds the list `COMMANDS` in each job's own `commands.py`. Those modules and the
options that they import load no heavy library, so that --help answers at once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tiledroads.options import Options

Totals = dict[str, Any]

_IS_RESULT_KEPT = ContextVar("is_result_kept", default=True)


@dataclass(frozen=True)
class Command:
    """A command is a thin shell round one public function, and has a flag for each option."""

    name: str
    options: type[Options]
    help: str
    example: str
    """Its arguments, shown at the end of --help."""
    summary: Callable[[Totals], list[str]]
    """The lines to print. It gets the outputs' names and the result's `summary()` or fields."""
    function: str = ""
    """The function's name in `tiledroads`, if that is not the command's."""
    estimate: str = ""
    """The name of the function behind --dry-run, if there is one."""
    unit: str = "tiles"
    """What its progress is counted in."""


@contextmanager
def outputs_only() -> Iterator[None]:
    """Tells the jobs in the block that only their files and totals are used, as by a command."""
    token = _IS_RESULT_KEPT.set(False)
    try:
        yield
    finally:
        _IS_RESULT_KEPT.reset(token)


def is_result_kept() -> bool:
    """Whether the caller may ask the result for layers that no output holds."""
    return _IS_RESULT_KEPT.get()


def size_lines(size: Totals) -> list[str]:
    rows, columns = size["grid_shape"]
    return [
        "Area     {area_km2:,.2f} km2 in {sources:,} source(s)".format(**size),
        f"Grid     {columns:,} x {rows:,} px of {size['resolution_m']:g} m, CRS {size['grid_crs']}",
        "Tiles    {tiles:,} of {tile_size} px in {regions:,} region(s), halo {halo} px".format(
            **size
        ),
        f"To read  {size['bytes_to_read'] / 1e9:,.3f} GB, before compression",
        f"Memory   about {size['memory_per_worker'] / 1e9:.1f} GB for each cluster worker of one "
        f"thread, or {size['memory_here'] / 1e9:.1f} GB here",
        *date_lines(size),
    ]


def date_lines(result: Totals) -> list[str]:
    dates = result.get("dates") or []
    if len(dates) > 8:
        return [f"Imagery of {len(dates)} dates, from {dates[0]} to {dates[-1]}; the newest wins"]
    return [f"Imagery of {', '.join(dates)}" + "; the newest wins" * (len(dates) > 1)] * bool(dates)


def cluster_lines(summary: Totals) -> list[str]:
    row = "{number:>2}  colour {colour!s:<16} {area:4.0%} of the area, {road_share:3.0%} road"
    rows = [row.format(**cluster) for cluster in summary["clusters"]]
    return [*rows, f"Suggested: --road-clusters {','.join(map(str, summary['suggested']))}"]


def network_score_lines(score: Totals) -> list[str]:
    return [f1_and_apls(score), f"Quality {score['quality']:.3f}; {rmse_text(score)} at the nodes"]


def f1_and_apls(score: Totals) -> str:
    return (
        "F1 {f1:.3f} (completeness {completeness:.3f}, correctness {correctness:.3f}), "
        "APLS {apls:.3f}".format(**score)
    )


def rmse_text(score: Totals) -> str:
    return f"RMSE {_figure(score['rmse_x_m'], 2)} m in x and {_figure(score['rmse_y_m'], 2)} m in y"


def class_score_lines(score: Totals) -> list[str]:
    figures = ("users_accuracy", "producers_accuracy", "commission", "omission")
    table = [["true\\found", *score["classes"], "user's", "producer's", "commission", "omission"]]
    for index, name in enumerate(score["classes"]):
        shares = [_figure(score[figure][index]) for figure in figures]
        table.append([name, *score["confusion"][index], *shares])
    overall = f"Overall accuracy {score['overall_accuracy']:.3f}, kappa {_figure(score['kappa'])}"
    return [overall, *(" ".join(f"{cell:>11}" for cell in row) for row in table)]


def _figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
