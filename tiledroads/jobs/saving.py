"""What the results that have a `to_file` share: they never replace a file that their run read."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tiledroads.geo.storage.outputs import Staging, absolute_inputs, check_distinct
from tiledroads.geo.storage.paths import PathLike
from tiledroads.options import Options


class SavesFiles:
    """A result that can be written after its run. `to_file` writes inside `_staged`."""

    _inputs: Collection[str] = ()

    @contextmanager
    def _staged(self, path: PathLike, suffixes: Collection[str], overwrite: bool) -> Iterator[Path]:
        """A scratch file, which becomes `path` if the block ends without error."""
        check_distinct([path], self._inputs)
        with Staging(overwrite=overwrite) as staging:
            yield staging.scratch(path, suffixes)


def protect_inputs(result: object, options: Options, inputs: Iterable[object]) -> None:
    """Make a result's `to_file`, if it has one, refuse the files that its run read.

    `inputs` are those files, besides the ones that the options name themselves.
    """
    if isinstance(result, SavesFiles):
        named = options.with_role("source", "input").values()
        vars(result)["_inputs"] = absolute_inputs([*inputs, *named])  # Results are frozen.
