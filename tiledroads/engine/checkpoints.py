"""Finished regions, kept so that a run can carry on after it was stopped.

A checkpoint's name is a hash of all that went into it, so work that differs is never mixed.
"""

import hashlib
import json
import logging
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_dir

from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, TileWork
from tiledroads.engine.store import Folder, Store, is_whole, pack, unpack
from tiledroads.errors import redact
from tiledroads.geo.box import Box
from tiledroads.geo.rasters.fingerprints import fingerprint
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import PathLike, is_url
from tiledroads.geo.storage.stores import writing
from tiledroads.kernels.arrays import Bytes
from tiledroads.options import Progress
from tiledroads.version import VERSION

FORMAT = 2
LONG_RUN_PIXELS = 500_000_000
_MANIFEST = "run.json"
_RUN_NAME = re.compile(r"v\d+-[0-9a-f-]+")

Arrays = Mapping[str, NDArray[Any]]
_log = logging.getLogger("tiledroads")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="surrogatepass")).hexdigest()[:20]


def merge(records: list[Arrays]) -> Arrays:
    """One set of named arrays from several. Arrays of one name are joined along the first axis."""
    parts = defaultdict(list)
    for record in records:
        for key, array in record.items():
            parts[key].append(array)
    return {key: np.concatenate(arrays) for key, arrays in parts.items()}


@dataclass(frozen=True)
class TileCache:
    """Keeps what a kernel made of each tile, under a hash of the pixels that went in.

    Workers use the folder themselves. One that cannot reach it just runs the kernel.
    """

    folder: Folder
    fit: str

    def around(self, kernel: Callable[[Box, Bytes], Bytes]) -> Callable[[Box, Bytes], Bytes]:
        """The kernel of a `Layer.map`, run only for the tiles that it has not seen before."""

        def cached(box: Box, block: Bytes) -> Bytes:
            pixels = hashlib.sha256(np.ascontiguousarray(block).data).digest()
            name = f"tile-{digest(self.fit, box, pixels)}.zlib"
            with suppress(zlib.error):  # It is missing or damaged.
                kept = bytearray(zlib.decompress(self.folder.get(name)))
                return np.frombuffer(kept, np.uint8).reshape(-1, *box.shape)
            planes = kernel(box, block)
            self.folder[name] = zlib.compress(planes.tobytes(), 1)
            return planes

        return cached if self.folder.get(_MANIFEST) else kernel


class Checkpoints:
    """Of one run. With no folder they are kept in memory."""

    def __init__(self, mosaic: Mosaic, folder: Folder | None) -> None:
        self._mosaic, self._folder = mosaic, folder
        self._store: Store = folder or {}
        self._found = folder.names() if folder else set()
        self._fit = ""
        self._names: dict[Region, str] = {}
        self._fingerprints = fingerprints_of(mosaic) if folder else [""] * len(mosaic.sources)

    def fitted(self, fit: Callable[[], Arrays], alike: Callable[[Arrays, Arrays], bool]) -> Arrays:
        """What was fitted on the sample. A new fit would redo every region for one replaced file.

        So the earlier one stands while half of the sources are unchanged and the two are `alike`.
        """
        data = self._store["fit.npz"] if "fit.npz" in self._found else b""
        earlier = unpack(data)["sources"].tolist() if is_whole(data) else []
        if earlier != self._fingerprints:
            now, before, after = fit(), set(earlier), set(self._fingerprints)
            mostly_same = 2 * len(before & after) >= max(len(before), len(after))
            if not (mostly_same and alike(unpack(data), now)):
                self._store["fit.npz"] = data = pack({**now, "sources": self._fingerprints})
        arrays = unpack(data)
        self._fit = digest([arrays[key].tobytes() for key in arrays if key != "sources"])
        return arrays

    def cache(self) -> "TileCache | None":
        """For a costly step that depends on the fit, but not on the settings of `complete`."""
        return TileCache(self._folder, self._fit) if self._folder else None

    def complete(
        self,
        engine: Engine,
        work: TileWork,
        regions: list[Region],
        *,
        halo: int,
        settings: object,
        progress: Progress | None,
    ) -> None:
        """Run the regions that have no checkpoint. Each tile's task gives named arrays.

        `settings` is whatever decides those, beyond the fit and the folder's recipe.
        """
        for region in regions:
            sources = [
                self._fingerprints[i] for i in self._mosaic.touching(region.core.grown(halo))
            ]
            self._names[region] = f"region-{digest(self._fit, settings, region, sources)}.npz"
        names = self._names
        left = [r for r in regions if names[r] not in self._found or not is_whole(self._data(r))]
        if self._folder:
            where = redact(self._folder.name)
            _log.info(
                f"{len(regions) - len(left):,} of {len(regions):,} regions are done, in {where}"
            )
        done, total = 0, sum(len(region.tiles) for region in left)
        report = progress or (lambda done, total: None)
        report(done, total)
        for region, results in engine.run(work, left):
            self._store[names[region]] = pack(merge(results))
            report(done := done + len(results), total)

    def __getitem__(self, region: Region) -> Arrays:
        return unpack(self._data(region))

    def _data(self, region: Region) -> bytes:
        return self._store[self._names[region]]


@contextmanager
def checkpoints_for(
    mosaic: Mosaic,
    recipe: Callable[[], object],
    work_dir: str | None,
    output: PathLike | None,
    weight: int = 1,
) -> Iterator[Checkpoints]:
    """`recipe` gives whatever decides the results, apart from the sources.

    A long run with no `work_dir` gets a folder beside its output, or in the user's cache, which
    is removed once the block has succeeded. With a `weight`, each pixel counts so many times.
    """
    if not work_dir and weight * mosaic.pixels <= LONG_RUN_PIXELS:
        yield Checkpoints(mosaic, None)
        return
    beside = output is not None and not is_url(output)
    root = work_dir or (f"{output}.work" if beside else user_cache_dir("tiledroads"))
    excluded = mosaic.excluded
    areas = [
        None if area is None else [polygon.wkb for polygon in area.geometries]
        for area in (mosaic.aoi, None if isinstance(excluded, Mosaic) else excluded)
    ]
    masks = fingerprints_of(excluded) if isinstance(excluded, Mosaic) else None
    grid = mosaic.grid.crs and mosaic.grid.crs.to_wkt(), tuple(mosaic.grid.transform)
    name = f"v{FORMAT}-{digest(VERSION, recipe(), grid, areas, masks)}"
    if not (work_dir or beside):  # The cache is shared by all of this user's scenes.
        name += "-" + digest(mosaic.paths)
    elif name not in (others := list(filter(_RUN_NAME.fullmatch, Folder(root).names()))) and others:
        _explain_fresh_start(root, others)
    with nullcontext(f"{root.rstrip('/')}/{name}") if work_dir else _own_folder(root, name) as own:
        folder = Folder(own)
        folder[_MANIFEST] = json.dumps({"format": FORMAT, "tiledroads": VERSION}).encode()
        yield Checkpoints(mosaic, folder)


@contextmanager
def _own_folder(root: str, name: str) -> Iterator[str]:
    """A local folder that no other running job uses, and that is removed after a success."""
    from filelock import FileLock, Timeout

    for twin in count():
        folder = Path(root, f"{name}-{twin}" if twin else name).expanduser()
        with writing(root), suppress(Timeout):
            folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(folder / "lock").acquire(timeout=0)
            break
    with held:
        yield str(folder)
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # It holds other runs.
        folder.parent.rmdir()


def _explain_fresh_start(root: str, others: list[str]) -> None:
    why = "are of other options, another model, area or version"
    if not any(other.startswith(f"v{FORMAT}-") for other in others):
        formats = ", ".join(sorted({other[1:].partition("-")[0] for other in others}))
        why = (
            f"are of format {formats}, from another version of tiledroads, whose results differ "
            "from this one's"
        )
    _log.warning(
        f"The checkpoints in {redact(root)} {why}. "
        "They are left as they are, and this run starts afresh."
    )


def fingerprints_of(mosaic: Mosaic) -> list[str]:
    """For each source, a hash that changes when its file does."""
    pool = ThreadPoolExecutor(16)
    try:
        found = list(pool.map(fingerprint, mosaic.sources))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if None in found:
        _log.warning(
            f"There is no telling whether {redact(mosaic.sources[found.index(None)].path)} "
            "changes between runs, so its regions are never resumed."
        )
    return [digest(known or uuid4()) for known in found]
