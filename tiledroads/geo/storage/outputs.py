"""Outputs that appear whole or not at all, and that never destroy an input or other layers."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from types import TracebackType
from typing import Any, NamedTuple, Self

from tiledroads.errors import InputError, TiledroadsError
from tiledroads.geo.storage.paths import PathLike, expand, files_behind, is_url, plain_name
from tiledroads.geo.storage.stores import is_store_error, locate, writing

# Files that belong to an output. One left from an older output would misdescribe the new one.
_OF_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")
_OF_GEOTIFF = (".aux.xml", ".ovr", ".msk")

_ABSENT, _HIDDEN = "absent", "hidden"


def suffix_of(name: PathLike) -> str:
    """The last suffix of a path or URL in lower case, such as ".gpkg"."""
    return PurePosixPath(name).suffix.lower()


def check_output(name: PathLike, suffixes: Collection[str], *, overwrite: bool) -> None:
    """Refuse, before any work, an output that could not be written at the end."""
    name = plain_name(name)
    system, location = locate(name)
    kinds = " or ".join(suffixes)
    with writing(name):
        if not is_url(name) and system.isdir(location):
            raise InputError(f"{name} is a folder. Give the name of a {kinds} file.")
        if suffix_of(name) not in suffixes:
            raise InputError(f"Cannot write {name}. Give a name that ends in {kinds}.")
        if name.startswith("s3://"):
            _check_upload(name, system, location)
        for part in () if overwrite else _with_sidecars(location):
            if _version(system, part) not in (_ABSENT, _HIDDEN):
                raise InputError(f"{part} exists. Give another name, or --overwrite to replace it.")
    if is_url(name):
        return
    real = Path(location).resolve()
    if Path(f"{real}-wal").exists() or Path(f"{real}-journal").exists():
        # SQLite would replay the old file's journal into the new one.
        raise InputError(f"{name} is open in another program. Close it, or give another name.")
    folder = next(parent for parent in Path(location).absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write {name}: {folder} is not a writable folder. Choose another.")


def check_distinct(outputs: Iterable[object], inputs: Iterable[object]) -> None:
    """Refuse outputs that would replace an input or one another, however the names are spelt.

    An input is a name, an `@list`, or a list of those. Whatever else is
    among `outputs` or `inputs`, such as None or a DataFrame, is passed over.
    """
    taken = {key for file in _input_files(inputs) for key in _identities(file)}
    for name in (plain_name(name) for name in outputs if isinstance(name, str | os.PathLike)):
        keys = {key for part in _with_sidecars(name) for key in _identities(part)}
        if keys & taken:
            raise InputError(f"{name} is an input or another output too. Give it its own name.")
        taken |= keys


def absolute_inputs(inputs: Iterable[object]) -> set[str]:
    """The files among `inputs`, for a later `check_distinct` from any working directory."""
    files = _input_files(inputs)
    return {file if is_url(file) else str(Path(file).absolute()) for file in map(plain_name, files)}


class _Staged(NamedTuple):
    name: str
    scratch: Path
    version: str
    """Of the file at `name`, when the scratch file was handed out."""


class Staging:
    """Hands out scratch files, and moves them all into place when its block ends without error."""

    def __init__(self, *, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._staged: list[_Staged] = []

    def __enter__(self) -> Self:
        return self

    def scratch(self, name: PathLike, suffixes: Collection[str]) -> Path:
        """The local path to write in place of `name`, which must end in one of `suffixes`.

        If `name` is a GeoPackage that exists, the path holds a copy of it, to write layers into.
        """
        check_output(name := plain_name(name), suffixes, overwrite=self._overwrite)
        system, location = locate(name)
        parent = None if is_url(name) else Path(location).absolute().parent
        with writing(name):
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            version = _version(system, location)
            folder = tempfile.mkdtemp(prefix=".tiledroads-", dir=parent)
            path = Path(folder, "output" + suffix_of(name))
            self._staged.append(_Staged(name, path, version))
            if path.suffix == ".gpkg" and version not in (_ABSENT, _HIDDEN):
                with system.open(location) as old:
                    if old.read(16) == b"SQLite format 3\0":
                        system.get_file(location, str(path))
        return path

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                for staged in self._staged:
                    self._check_again(staged)
                for staged in self._staged:
                    self._publish(staged)
            elif isinstance(error, OSError) and self._staged:
                with writing(self._staged[-1].name):
                    raise error
        finally:
            for staged in self._staged:
                shutil.rmtree(staged.scratch.parent, ignore_errors=True)

    def _check_again(self, staged: _Staged) -> None:
        name, scratch, version = staged
        check_output(name, [scratch.suffix], overwrite=self._overwrite)
        with writing(name):
            _check_room(scratch)
            if scratch.suffix == ".gpkg" and _version(*locate(name)) != version:
                raise TiledroadsError(
                    f"Another program has just changed {name}, so it is left as it is. "
                    "Run the same command again."
                )

    def _publish(self, staged: _Staged) -> None:
        """The main file goes last, so that it never appears without its sidecars."""
        name, scratch, version = staged
        system, location = locate(name)
        parts = map(Path, _with_sidecars(str(scratch)))
        # Where the keys cannot tell whether a file is there, the store must refuse to replace it.
        is_blind = version == _HIDDEN and (not self._overwrite or scratch.suffix == ".gpkg")
        with writing(name):
            for part, target in reversed(list(zip(parts, _with_sidecars(location), strict=True))):
                if not part.exists():
                    if _version(system, target) not in (_ABSENT, _HIDDEN):
                        system.rm_file(target)
                elif is_url(name):
                    system.put_file(str(part), target, mode="create" if is_blind else "overwrite")
                else:
                    with suppress(FileNotFoundError):  # A private file stays private.
                        shutil.copymode(target, part)
                    part.replace(target)


def _version(system: Any, location: str) -> str:
    """Text that changes with the file, or _ABSENT, or _HIDDEN if the keys are not told which."""
    try:
        if "s3" in system.protocol:  # s3fs would go on to list it as a folder.
            bucket, key, _ = system.split_path(location)
            return str(system.call_s3("head_object", Bucket=bucket, Key=key)["ETag"])
        return str(system.ukey(location))
    except (FileNotFoundError, NotADirectoryError):
        return _ABSENT
    except PermissionError:
        return _HIDDEN


def _check_upload(name: str, system: Any, location: str) -> None:
    """Begin an upload and abandon it. That needs no right but to write this one key."""
    bucket, key, _ = system.split_path(location)
    where = {"Bucket": bucket, "Key": key}
    try:
        upload = system.call_s3("create_multipart_upload", **where)
    except Exception as error:
        if not is_store_error(error):
            raise
        raise InputError(
            f"Cannot write {name}: {str(error).rstrip('.')}. "
            "Check the name of the bucket, and that the keys may write there."
        ) from None
    with suppress(PermissionError):
        system.call_s3("abort_multipart_upload", **where, UploadId=upload["UploadId"])


def _with_sidecars(location: str) -> list[str]:
    if (kind := suffix_of(location)) == ".shp":
        return [location, *(location[: -len(kind)] + suffix for suffix in _OF_SHAPEFILE)]
    return [location, *(location + suffix for suffix in _OF_GEOTIFF if kind in (".tif", ".tiff"))]


def _input_files(inputs: Iterable[object]) -> Iterator[str]:
    for given in inputs:
        if isinstance(given, list | tuple | set):
            yield from _input_files(given)
        elif isinstance(given, str | os.PathLike):
            names = [os.fspath(given)]
            # A folder or a glob is left out: an earlier output in it is not read as a source.
            if names[0].startswith("@") and not is_url(names[0]):
                with suppress(InputError):
                    names += [names[0][1:], *expand(given)]
            yield from (file for name in names for file in files_behind(name))


def _identities(name: str) -> Iterator[object]:
    """What is equal for two names of one file, also through links and where case is ignored."""
    if is_url(name):
        yield re.sub(r"(?<!:)/+", "/", name.partition("?")[0])
        return
    with suppress(OSError, ValueError, RuntimeError):
        yield (path := Path(name).expanduser().resolve())
        if (status := path.stat()).st_ino:
            yield status.st_dev, status.st_ino


def _check_room(scratch: Path) -> None:
    """GDAL drops the errors of its last writes. A disk that filled then is likely still full."""
    for part in scratch.parent.iterdir():
        size = part.stat().st_size
        with part.open("ab") as file:
            file.write(bytes(8192))
        os.truncate(part, size)
