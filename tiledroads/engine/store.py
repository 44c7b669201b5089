"""Named blobs, in memory or in a folder, and the arrays that they hold."""

import io
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from tiledroads.errors import TiledroadsError
from tiledroads.geo.storage.paths import is_url
from tiledroads.geo.storage.stores import locate, names_in, writing


class Store(Protocol):
    """Bytes by name. A `dict` is one."""

    def __getitem__(self, name: str, /) -> bytes: ...

    def __setitem__(self, name: str, data: bytes, /) -> None: ...


class Folder:
    """A `Store` in a local folder or under a URL. A blob appears whole or not at all."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._path = name if is_url(name) else str(Path(name).expanduser().absolute())

    def __getitem__(self, name: str) -> bytes:
        try:
            system, path = locate(f"{self._path.rstrip('/')}/{name}")
            return bytes(system.cat_file(path))
        except OSError as error:
            raise TiledroadsError(
                f"Cannot read {name} back from {self.name}: {error}. Run the same command again."
            ) from None

    def __reduce__(self) -> tuple[type["Folder"], tuple[str]]:
        """A worker opens the folder by its name, with its own credentials."""
        return Folder, (self._path,)

    def get(self, name: str) -> bytes:
        """The blob, or no bytes if it is missing or out of reach."""
        try:
            return self[name]
        except Exception:  # Each store has errors of its own for missing credentials.
            return b""

    def __setitem__(self, name: str, data: bytes) -> None:
        with writing(self.name):
            system, path = locate(f"{self._path.rstrip('/')}/{name}")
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

    def names(self) -> set[str]:
        return names_in(self.name)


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


def unpack(data: bytes) -> Mapping[str, NDArray[Any]]:
    """Each array is decoded when it is asked for."""
    arrays: Mapping[str, NDArray[Any]] = np.load(io.BytesIO(data))
    return arrays


def is_whole(data: bytes) -> bool:
    """Whether packed arrays pass their checksums, as they may not after a power cut."""
    try:
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    except zipfile.BadZipFile:
        return False
