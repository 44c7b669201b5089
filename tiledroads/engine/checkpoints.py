"""Finished regions, kept so that a run can carry on after it was stopped.

A checkpoint's name is a hash of all that went into it, so work that differs is never mixed.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from numpy.typing import NDArray
from platformdirs import user_cache_dir

from tiledroads.engine.layers import Region
from tiledroads.engine.run import Engine, Job, Progress
from tiledroads.engine.store import Folder, Store, is_whole, pack, unpack
from tiledroads.errors import redact
from tiledroads.geo.rasters.fingerprints import stamp
from tiledroads.geo.rasters.mosaic import Mosaic
from tiledroads.geo.storage.paths import PathLike, is_url
from tiledroads.version import VERSION

FORMAT = 1
LONG_RUN_PIXELS = 500_000_000

Arrays = Mapping[str, NDArray[Any]]
_log = logging.getLogger("tiledroads")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="surrogatepass")).hexdigest()[:20]


class Checkpoints:
    """Of one run. With no folder they are kept in memory."""

    def __init__(self, mosaic: Mosaic, folder: Folder | None) -> None:
        self._mosaic, self._folder = mosaic, folder
        self._store: Store = folder or {}
        self._found = folder.names() if folder else set()
        self._fit = ""
        self._names: dict[Region, str] = {}
        self._stamps = stamps_of(mosaic) if folder else [""] * len(mosaic.sources)

    def fitted(self, fit: Callable[[], Arrays], alike: Callable[[Arrays, Arrays], bool]) -> Arrays:
        """What was fitted on the sample. A new fit would redo every region for one replaced file.

        So the earlier one stands while half of the sources are unchanged and the two are `alike`.
        """
        data = self._store["fit.npz"] if "fit.npz" in self._found else b""
        earlier = unpack(data)["sources"].tolist() if is_whole(data) else []
        if earlier != self._stamps:
            now, before, after = fit(), set(earlier), set(self._stamps)
            mostly_same = 2 * len(before & after) >= max(len(before), len(after))
            if not (mostly_same and alike(unpack(data), now)):
                self._store["fit.npz"] = data = pack({**now, "sources": self._stamps})
        arrays = unpack(data)
        self._fit = digest([arrays[key].tobytes() for key in arrays if key != "sources"])
        return arrays

    def complete(
        self,
        engine: Engine,
        job: Job,
        regions: list[Region],
        *,
        halo: int,
        merge: Callable[[list[Any]], Arrays],
        progress: Progress | None,
    ) -> None:
        """Run the regions that have no checkpoint. `merge` makes one of the tiles' results."""
        for region in regions:
            sources = [self._stamps[i] for i in self._mosaic.touching(region.core.grown(halo))]
            self._names[region] = f"region-{digest(self._fit, region, sources)}.npz"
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
        for region, results in engine.run(job, left):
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
    masks = stamps_of(excluded) if isinstance(excluded, Mosaic) else None
    grid = mosaic.grid.crs and mosaic.grid.crs.to_wkt(), tuple(mosaic.grid.transform)
    name = f"v{FORMAT}-{digest(VERSION, recipe(), grid, areas, masks)}"
    runs = {other for other in Folder(root).names() if other.startswith("v") and "-" in other}
    if runs and name not in runs and (work_dir or beside):
        _log.warning(
            f"The checkpoints in {redact(root)} are of other options, another model, area or "
            "version. They are left as they are, and this run starts afresh."
        )
    folder = Folder(f"{root.rstrip('/')}/{name}")
    folder["run.json"] = json.dumps({"format": FORMAT, "tiledroads": VERSION}).encode()
    yield Checkpoints(mosaic, folder)
    if not work_dir:
        shutil.rmtree(Path(folder.name).expanduser(), ignore_errors=True)
        with suppress(OSError):  # It holds other runs.
            Path(root).expanduser().rmdir()


def stamps_of(mosaic: Mosaic) -> list[str]:
    pool = ThreadPoolExecutor(16)
    try:
        stamps = list(pool.map(stamp, mosaic.sources))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if None in stamps:
        _log.warning(
            f"There is no telling whether {redact(mosaic.sources[stamps.index(None)].path)} "
            "changes between runs, so its regions are never resumed."
        )
    return [digest(known or uuid4()) for known in stamps]
