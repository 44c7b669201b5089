"""Outputs that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.sources import PathLike, Sources, find_paths


def check_output(name: PathLike, suffix: str, *, overwrite: bool) -> Path:
    """Refuse, before any work, an output that could not be written at the end."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a {suffix} file.")
    if path.suffix.lower() != suffix:
        raise InputError(f"Cannot write {path}. Give a name that ends in {suffix}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Give another name, or --overwrite to replace it.")
    if Path(f"{path}-wal").exists():
        # SQLite would replay the old file's journal into the new one.
        raise InputError(f"{path} is open in another program. Close it, or give another name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder. Choose another.")
    return path


def check_outputs(
    names: Iterable[PathLike | None], suffix: str, *, sources: Sources, overwrite: bool
) -> None:
    """Also refuse outputs that would replace a source, or one another."""
    taken = {Path(path).resolve() for path in find_paths(sources)}
    for name in filter(None, names):
        if (path := Path(name).expanduser().resolve()) in taken:
            raise InputError(f"{name} is a source or another output too. Give it its own name.")
        check_output(name, suffix, overwrite=overwrite)
        taken.add(path)


@contextmanager
def staged(name: PathLike, suffix: str, *, overwrite: bool) -> Iterator[Path]:
    """A scratch path, which takes the place of `name` if the block succeeds."""
    path = check_output(name, suffix, overwrite=overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tiledroads-", dir=path.parent) as folder:
            scratch = Path(folder, "output" + suffix)
            yield scratch
            scratch.replace(check_output(path, suffix, overwrite=overwrite))
    except OSError as error:
        raise TiledroadsError(
            f"Cannot write {path}: {error.strerror or error}. Check the free space and permissions."
        ) from error
