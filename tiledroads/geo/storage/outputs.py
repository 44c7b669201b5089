"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from types import TracebackType
from typing import Self

from tiledroads.errors import InputError
from tiledroads.geo.storage.paths import PathLike, is_url
from tiledroads.geo.storage.stores import locate, writing

# Files that belong to an output. One left from an older output would misdescribe the new one.
_OF_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
_OF_GEOTIFF = (".aux.xml", ".ovr", ".msk")


def suffix_of(name: PathLike) -> str:
    return PurePosixPath(name).suffix.lower()


def check_output(name: PathLike, suffixes: Collection[str], *, overwrite: bool) -> None:
    """Refuse, before any work, an output that could not be written at the end."""
    system, location = locate(name)
    kinds = " or ".join(suffixes)
    with writing(name):
        if system.isdir(location):
            raise InputError(f"{name} is a folder. Give the name of a {kinds} file.")
        if suffix_of(name) not in suffixes:
            raise InputError(f"Cannot write {name}. Give a name that ends in {kinds}.")
        if not overwrite and (taken := next(filter(system.exists, _family(location)), None)):
            raise InputError(f"{taken} exists. Give another name, or --overwrite to replace it.")
        if is_url(name):
            bucket = location.lstrip("/").partition("/")[0]
            if str(name).startswith("s3://") and not system.exists(bucket):
                raise InputError(f"Cannot reach the bucket of {name}. Check its name and the keys.")
            return
    if Path(f"{location}-wal").exists():
        # SQLite would replay the old file's journal into the new one.
        raise InputError(f"{name} is open in another program. Close it, or give another name.")
    folder = next(parent for parent in Path(location).absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {name}: {folder} is not a writable folder. Choose another.")


def check_distinct(outputs: Iterable[object], inputs: Iterable[object]) -> None:
    """Refuse outputs that would replace an input, or one another."""

    def resolved(name: PathLike) -> str:
        return str(name if is_url(name) else Path(name).expanduser().resolve())

    names = [os.fspath(name) for name in inputs if isinstance(name, str | os.PathLike)]
    taken = {resolved(file) for name in names for file in (name, name.rpartition("#")[0]) if file}
    for name in (name for name in outputs if isinstance(name, str | os.PathLike)):
        if resolved(name) in taken:
            raise InputError(f"{name} is an input or another output too. Give it its own name.")
        taken.add(resolved(name))


class Staging:
    """Scratch files, which take their places together once all are whole."""

    def __init__(self, *, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._staged: list[tuple[PathLike, Path]] = []

    def __enter__(self) -> Self:
        return self

    def scratch(self, name: PathLike, suffixes: Collection[str]) -> Path:
        check_output(name, suffixes, overwrite=self._overwrite)
        parent = None if is_url(name) else Path(name).expanduser().absolute().parent
        with writing(name):
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            folder = tempfile.mkdtemp(prefix=".tiledroads-", dir=parent)
        self._staged.append((name, path := Path(folder, "output" + suffix_of(name))))
        return path

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                for name, scratch in self._staged:
                    check_output(name, [suffix_of(name)], overwrite=self._overwrite)
                    with writing(name):
                        _check_room(scratch)
                for name, scratch in self._staged:
                    _publish(scratch, name)
            elif isinstance(error, OSError) and self._staged:
                with writing(self._staged[-1][0]):
                    raise error
        finally:
            for _, scratch in self._staged:
                shutil.rmtree(scratch.parent, ignore_errors=True)


def _family(location: str) -> list[str]:
    if (kind := suffix_of(location)) == ".shp":
        return [location, *(location[: -len(kind)] + suffix for suffix in _OF_SHAPEFILE)]
    return [location, *(location + suffix for suffix in _OF_GEOTIFF if kind in (".tif", ".tiff"))]


def _check_room(scratch: Path) -> None:
    """GDAL drops the errors of its last writes. A disk that filled then is likely still full."""
    for part in scratch.parent.iterdir():
        size = part.stat().st_size
        with part.open("ab") as file:
            file.write(bytes(8192))
        os.truncate(part, size)


def _publish(scratch: Path, name: PathLike) -> None:
    system, location = locate(name)
    pairs = zip(map(Path, _family(str(scratch))), _family(location), strict=True)
    with writing(name):
        for part, target in reversed(list(pairs)):
            if not part.exists():
                if system.exists(target):
                    system.rm_file(target)
            elif is_url(name):
                system.put_file(str(part), target)
            else:
                part.replace(target)
