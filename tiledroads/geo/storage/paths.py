"""From what the user names to a list of files and URLs."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from tiledroads.errors import InputError, redact

PathLike = str | os.PathLike[str]

RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".img", ".png", ".jpg", ".jpeg"}

_GDAL_PREFIXES = {"/vsis3/": "s3://", "/vsigs/": "gs://", "/vsiaz/": "az://", "/vsicurl/": ""}


def is_url(name: PathLike) -> bool:
    """Whether `name` is a URL, or a path in one of GDAL's virtual file systems."""
    return "://" in str(name) or str(name).startswith("/vsi")


def plain_name(name: PathLike) -> str:
    """A `file://` URL as a path, and GDAL's spelling of a URL (`/vsis3/...`) as that URL."""
    name = os.fspath(name)
    if name.startswith("file://"):
        path = re.sub(r"^file://(localhost(?=/))?(/(?=[A-Za-z]:))?", "", name)
        return path if Path(path).exists() else unquote(path)
    prefix = next(filter(name.startswith, _GDAL_PREFIXES), None)
    return _GDAL_PREFIXES[prefix] + name.removeprefix(prefix) if prefix else name


def files_behind(name: PathLike) -> list[str]:
    """`name`, and the files that it may point into, from the innermost. They need not exist.

    That covers `FILE#LAYER`, a member of an archive, and GDAL's `GPKG:FILE:TABLE` and `vrt://`.
    """
    name = plain_name(name)
    if inner := re.fullmatch(r"/vsi(?:zip|tar|gzip)/(.+)|(?:zip|tar|vrt)://([^?]+).*", name):
        path = re.sub(r"[{}]|!(?=/)", "", inner[1] or inner[2])
        ends = [match.start() for match in re.finditer(r"(?<=[^/:])[/!]", path)]
        holders = [plain_name(path[:end]) for end in reversed(ends)]
        return [name, *files_behind(path), *holders]
    if dataset := re.fullmatch(r'[A-Za-z_]{3,}:(?!//)(?:"(.+)"|(.+?))(?::[^:]*)?', name):
        return [name, plain_name(dataset[1] or dataset[2])]
    return [name, *filter(None, [name.rpartition("#")[0]])]


def short_name(name: str) -> str:
    """A name that is fit to pass on: without this machine's folders, or a URL's secrets."""
    name = redact(plain_name(name))
    return name if is_url(name) else Path(name).name


def expand(name: PathLike) -> list[str]:
    """The paths and URLs that `name` stands for.

    A folder or a glob gives its rasters in the order of their names, and an `@list` its lines.
    """
    name = plain_name(name) if str(name).startswith("file://") else os.fspath(name)
    if name.startswith("@") and is_url(name):
        raise InputError(f"The list {name[1:]} is a URL. Download it, and give @FILE.")
    if is_url(name):
        return [name]
    path = Path(name).expanduser()
    if path.is_file():
        return [str(path.absolute())]
    if name.startswith("@"):
        return _listed(Path(name[1:]).expanduser())
    is_folder = bool(name) and path.is_dir()
    matches = path.iterdir() if is_folder else _matches(path)
    asked = set() if is_folder else {path.suffix.lower()}
    found = [
        m
        for m in matches
        if m.suffix.lower() in RASTER_SUFFIXES | asked - {""} and m.name[0] != "."
    ]
    if not found:
        problem = "holds no rasters" if is_folder else "does not exist"
        raise InputError(f"{name} {problem}. Check the path.")
    return sorted(str(match.absolute()) for match in found)


@contextmanager
def without_exclamation(path: Path) -> Iterator[Path]:
    """The file by way of links, where need be: pyogrio takes a `!` for the end of an archive."""
    if "!" not in str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        if "!" not in path.name:
            Path(folder, "folder").symlink_to(path.absolute().parent)
            yield Path(folder, "folder", path.name)
            return
        for part in path.absolute().parent.glob(glob.escape(path.stem) + ".*"):
            Path(folder, part.name.replace("!", "_")).symlink_to(part)
        yield Path(folder, path.name.replace("!", "_"))


def _matches(pattern: Path) -> list[Path]:
    """Brackets in the name of a folder that exists are no pattern."""
    folder = next(parent for parent in pattern.absolute().parents if parent.is_dir())
    rest = str(pattern.absolute().relative_to(folder))
    return [folder / name for name in glob.glob(rest, root_dir=folder, recursive=True)]  # noqa: PTH207


def _listed(path: Path) -> list[str]:
    """One source a line, relative to the list or else to the current folder."""
    from tiledroads.geo.storage.tables import read_text  # With pandas, which is slow to import.

    lines = [line.strip().strip("\"'") for line in read_text(path).splitlines()]
    paths: list[str] = []
    problems: list[str] = []
    for line in (line for line in lines if line and not line.startswith("#")):
        line = line if is_url(line) else line.replace("\\", "/")
        beside = path.absolute().parent / line
        try:
            here = is_url(line) or (not beside.exists() and Path(line).expanduser().exists())
            paths += expand(line if here else beside)
        except (InputError, OSError, ValueError):
            problems.append(line)
    if problems:
        raise InputError(f"{path} lists sources that do not exist:" + listing(problems))
    if not paths:
        raise InputError(f"{path} lists no sources. Give a text file with one path or URL a line.")
    return paths


def listing(items: list[str], most: int = 200) -> str:
    """Up to `most` items on indented lines, to follow a colon in a message."""
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return "".join(f"\n  {item}" for item in items[:most] + more)
