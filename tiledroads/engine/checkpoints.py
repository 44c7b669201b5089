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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, count
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from platformdirs import user_cache_dir

from tiledroads.engine.exchange import Exchange, Step, Workspace
from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, Result, TileWork
from tiledroads.engine.store import MANIFEST, Folder, SharedFolder, Store, is_whole, pack, unpack
from tiledroads.engine.store import Arrays as Arrays
from tiledroads.errors import TiledroadsError, redact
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
_READ_AT_ONCE = 16
"""Checkpoints in one task."""
_RUN_NAME = re.compile(r"v\d+-[0-9a-f-]+")

_log = logging.getLogger("tiledroads")


def digest(*parts: object) -> str:
    """A short hash of values, by their `repr`."""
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

    shared: SharedFolder
    fit: str

    def around(self, kernel: Callable[[Box, Bytes], Bytes]) -> Callable[[Box, Bytes], Bytes]:
        """The kernel of a `Layer.map`, run only for the tiles that it has not seen before."""

        def cached(box: Box, block: Bytes) -> Bytes:
            pixels = hashlib.sha256(np.ascontiguousarray(block).data).digest()
            name = f"tile-{digest(self.fit, box, pixels)}.zlib"
            with suppress(zlib.error):  # It is missing or damaged.
                kept = bytearray(zlib.decompress(self.shared.folder.get(name)))
                return np.frombuffer(kept, np.uint8).reshape(-1, *box.shape)
            planes = kernel(box, block)
            with suppress(TiledroadsError):  # The worker may only read there.
                self.shared.folder[name] = zlib.compress(planes.tobytes(), 1)
            return planes

        return cached if self.shared.is_reachable() else kernel


class Checkpoints:
    """The fit and the finished regions of one run. With no folder they are kept in memory.

    Workers that can reach the folder write and read it themselves. For the others, the bytes
    pass through this process.
    """

    def __init__(self, mosaic: Mosaic, shared: SharedFolder | None) -> None:
        self._mosaic, self._shared = mosaic, shared
        folder = shared.folder if shared else None
        self._store: Store = folder or {}
        self._found = folder.names() if folder else set()
        self._fit = ""
        self._names: dict[Region, str] = {}
        self._fingerprints = fingerprints_of(mosaic) if folder else [""] * len(mosaic.sources)

    def fitted(self, fit: Callable[[], Arrays], alike: Callable[[Arrays, Arrays], bool]) -> Arrays:
        """The arrays of an earlier run's fit if they still serve, or else those of `fit()`.

        A new fit would redo every region for one replaced file. So the earlier one stands while
        half of the sources are unchanged and the two are `alike`.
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
        return TileCache(self._shared, self._fit) if self._shared else None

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
        found = [region for region in regions if self._names[region] in self._found]
        whole = set(compress(found, self._each_blob(engine, is_whole, found)))
        left = [region for region in regions if region not in whole]
        if self._shared:
            where = redact(self._shared.folder.name)
            _log.info(f"{len(whole):,} of {len(regions):,} regions are done, in {where}")
        done, total = 0, sum(len(region.tiles) for region in left)
        report = progress or (lambda done, total: None)
        report(done, total)
        names = {region.core: self._names[region] for region in left}
        for region, unsaved in engine.run(work, left, partial(_save, self._shared, names)):
            if unsaved:
                self._store[self._names[region]] = unsaved
            report(done := done + len(region.tiles), total)

    def __getitem__(self, region: Region) -> Arrays:
        name = self._names[region]
        return self._shared.folder.arrays(name) if self._shared else unpack(self._store[name])

    def exchange(self, engine: Engine) -> Exchange:
        """For steps on the workers that read the finished regions."""
        return Exchange(engine, self._store, self._names, self._shared)

    def each(
        self, engine: Engine, function: Callable[[Arrays], Result], regions: list[Region]
    ) -> list[Result]:
        """`function` of each region's arrays, run on the workers."""
        return self._each_blob(engine, lambda data: function(unpack(data)), regions)

    def _each_blob(
        self, engine: Engine, function: Callable[[bytes], Result], regions: list[Region]
    ) -> list[Result]:
        starts = range(0, len(regions), _READ_AT_ONCE)
        steps = [Step(_read_checkpoints, (), regions[at : at + _READ_AT_ONCE]) for at in starts]
        return list(chain.from_iterable(self.exchange(engine).run(function, steps)))


def _save(
    shared: SharedFolder | None, names: dict[Box, str], region: Region, results: list[Arrays]
) -> bytes:
    """On a worker: write a region's checkpoint, or else return it for the client to keep."""
    data = pack(merge(results))
    if shared and shared.is_reachable():
        with suppress(TiledroadsError):  # The client tries next, and says what is wrong.
            shared.folder[names[region.core]] = data
            return b""
    return data


def _read_checkpoints(function: Callable[[bytes], Result], workspace: Workspace) -> list[Result]:
    return [function(workspace[region]) for region in workspace.step.regions]


@contextmanager
def checkpoints_for(
    mosaic: Mosaic,
    recipe: Callable[[], object],
    work_dir: str | None,
    output: PathLike | None,
    weight: int = 1,
) -> Iterator[Checkpoints]:
    """Open a run's checkpoints. `recipe()` is what decides its results, besides the sources.

    A short run with no `work_dir` keeps them in memory. A long one gets a folder beside its output,
    or in the user's cache, which is removed after a success. In judging what is long, each pixel
    counts `weight` times.
    """
    if not work_dir and weight * mosaic.pixels <= LONG_RUN_PIXELS:
        yield Checkpoints(mosaic, None)
        return
    beside = output is not None and not is_url(output)
    root = work_dir or (f"{output}.work" if beside else user_cache_dir("tiledroads"))
    areas = [_content_of(mosaic.aoi), _content_of(mosaic.excluded)]
    areas += [(source.name, _content_of(area)) for source, area in mosaic.tied.items()]
    grid = mosaic.grid.crs and mosaic.grid.crs.to_wkt(), tuple(mosaic.grid.transform)
    name = f"v{FORMAT}-{digest(VERSION, recipe(), grid, areas)}"
    if not (work_dir or beside):  # The cache is shared by all of this user's scenes.
        name += "-" + digest(mosaic.paths)
    elif name not in (others := list(filter(_RUN_NAME.fullmatch, Folder(root).names()))) and others:
        _explain_fresh_start(root, others)
    with nullcontext(f"{root.rstrip('/')}/{name}") if work_dir else _own_folder(root, name) as own:
        folder = Folder(own)
        manifest = {"format": FORMAT, "tiledroads": VERSION, "run": uuid4().hex}
        folder[MANIFEST] = written = json.dumps(manifest).encode()
        yield Checkpoints(mosaic, SharedFolder(folder, written))


def _content_of(area: Any) -> object:
    """What tells one area from another: an index of polygons, a raster, or None."""
    if isinstance(area, Mosaic):
        return fingerprints_of(area)
    return None if area is None else [polygon.wkb for polygon in area.geometries]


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
