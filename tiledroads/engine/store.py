"""Named blobs, in memory or in a folder, and the arrays that they hold."""

import io
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tiledroads.errors import TiledroadsError
from tiledroads.geo.storage.paths import is_url
from tiledroads.geo.storage.stores import locate, names_in, writing

Arrays = Mapping[str, NDArray[Any]]
MANIFEST = "run.json"


class Store(Protocol):
    """Bytes by name. A `dict` is one."""

    def __getitem__(self, name: str, /) -> bytes: ...

    def __setitem__(self, name: str, data: bytes, /) -> None: ...

    def __delitem__(self, name: str, /) -> None: ...


class Folder:
    """A `Store` in a local folder or under a URL. A blob appears whole or not at all."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._path = name if is_url(name) else str(Path(name).expanduser().absolute())

    def __getitem__(self, name: str) -> bytes:
        try:
            system, path = self._locate(name)
            return bytes(system.cat_file(path))
        except OSError as error:
            raise TiledroadsError(
                f"Cannot read {name} back from {self.name}: {error}. Run the same command again."
            ) from None

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        """A worker opens the folder by its name, with its own credentials."""
        return Folder, (self._path,)

    def __deepcopy__(self, memo: object) -> "Folder":
        """A copy of a result must keep the original's `scratch_folder` from being removed."""
        return self

    def get(self, name: str) -> bytes:
        """The blob, or no bytes if it is missing or out of reach."""
        try:
            return self[name]
        except Exception:  # Each store has errors of its own for missing credentials.
            return b""

    def __setitem__(self, name: str, data: bytes) -> None:
        with writing(self.name):
            system, path = self._locate(name)
            if is_url(self.name):
                system.pipe_file(path, data)
                return
            partial = Path(f"{path}.{uuid4().hex}.partial")
            partial.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(data)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def __delitem__(self, name: str) -> None:
        with writing(self.name):
            system, path = self._locate(name)
            system.rm_file(path)

    def names(self) -> set[str]:
        return names_in(self.name)

    def arrays(self, name: str) -> Arrays:
        """A blob of packed arrays. From a disk, only those that are asked for are read."""
        if not is_url(self.name):
            with suppress(OSError):  # The other way says what is wrong.
                arrays: Arrays = np.load(self._locate(name)[1])
                return arrays
        return unpack(self[name])

    def take(self, other: "Folder", name: str, new_name: str) -> None:
        """Bring a blob of another folder here. Within one disk, it is moved and not copied."""
        if not (is_url(self.name) or is_url(other.name)):
            with suppress(OSError):
                Path(other._path, name).replace(Path(self._path, new_name))
                return
        self[new_name] = other[name]

    def discard(self, subfolder: str, names: Collection[str]) -> None:
        """Delete a subfolder that holds these blobs, as far as the permissions allow."""
        system, path = self._locate(subfolder)
        if not is_url(self.name):
            shutil.rmtree(path, ignore_errors=True)
        elif names:
            with suppress(TiledroadsError), writing(self.name):
                system.rm([f"{path}/{name}" for name in names])

    def _locate(self, name: str) -> tuple[Any, str]:
        return locate(f"{self._path.rstrip('/')}/{name}")


@dataclass(frozen=True)
class SharedFolder:
    """A run's folder as workers see it. Some may have no access, or another disk at that path."""

    folder: Folder
    manifest: bytes
    """What this run wrote there. A worker that reads the same has the same folder."""

    def is_reachable(self) -> bool:
        return self.folder.get(MANIFEST) == self.manifest


def scratch_folder() -> Folder:
    """A temporary folder, which lasts as long as something refers to it."""
    with writing(tempfile.gettempdir()):
        folder = Folder(tempfile.mkdtemp(prefix="tiledroads-"))
    weakref.finalize(folder, shutil.rmtree, folder.name, ignore_errors=True)
    return folder


def pack(arrays: Mapping[str, Any]) -> bytes:
    """Named arrays as the bytes of an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(data: bytes) -> Arrays:
    """Each array is decoded when it is asked for."""
    arrays: Arrays = np.load(io.BytesIO(data))
    return arrays


def is_whole(data: bytes) -> bool:
    """Whether packed arrays pass their checksums, as they may not after a power cut."""
    try:
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    except zipfile.BadZipFile:
        return False
