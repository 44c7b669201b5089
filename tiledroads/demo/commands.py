"""The command `demo`, and what it prints."""

import os
from dataclasses import dataclass

from tiledroads.jobs.commands import Command, Totals, network_score_lines
from tiledroads.jobs.roads.commands import network_lines
from tiledroads.options import ShowsProgress, WritesFiles, option, path


@dataclass
class DemoOptions(ShowsProgress, WritesFiles):
    folder: str | os.PathLike[str] = option(
        "demo-output", path, "[FOLDER]", "Output", "Where to write.", "source"
    )


def _summary(totals: Totals) -> list[str]:
    files = [f"{role:<8} {name}" for role, name in totals["paths"].items()]
    return [*network_lines(totals), *network_score_lines(totals["score"]), *files]


COMMANDS = [
    Command(
        "demo",
        DemoOptions,
        "Generate a town, extract its roads, and score them.",
        "demo-output",
        _summary,
        function="run_demo",
    ),
]
