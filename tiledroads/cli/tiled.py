"""What the four tiled jobs do alike on the command line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tiledroads.cli import summaries
from tiledroads.cli.terminal import print_result, progress_bar
from tiledroads.errors import InputError

Totals = dict[str, Any]


@dataclass(frozen=True)
class Shell:
    dry_run: bool
    overwrite: bool
    as_json: bool
    quiet: bool

    def run(
        self,
        job: Callable[..., Any],
        estimate: Callable[..., Totals],
        sources: list[str],
        files: dict[str, str | None],
        options: dict[str, Any],
        *,
        example: str,
        summary: Callable[[Totals], list[str]],
    ) -> None:
        """`files` are the outputs by their keywords, and `example` is a name for the main one."""
        if self.dry_run:
            size = estimate(sources, **options)
            return print_result(size, summaries.estimate(size), as_json=self.as_json)
        if files["output"] is None:
            raise InputError(f"Name the output, as in -o {example}.")
        with progress_bar("tiles", quiet=self.quiet) as progress:
            result = job(sources, **files, overwrite=self.overwrite, progress=progress, **options)
        totals, written = result.summary(), {role: name for role, name in files.items() if name}
        lines = [*summary(totals), *(f"Wrote {name}" for name in written.values())]
        return print_result(written | totals, lines, as_json=self.as_json, quiet=self.quiet)
