"""One job, as a command line and as a Python program, and the decoding of its imagery."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tiledroads.options import flag

_DECODE = """
import sys, rasterio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

def decode(path):
    with rasterio.open(path, num_threads="all_cpus") as scene:
        for top in range(0, scene.height, 512):
            scene.read(window=((top, min(top + 512, scene.height)), (0, scene.width)))

named = map(Path, sys.argv[1:])
files = [file for path in named for file in (path.glob("*.tif") if path.is_dir() else [path])]
with rasterio.Env(GDAL_CACHEMAX=2**25), ThreadPoolExecutor(2) as pool:
    list(pool.map(decode, files))
"""


@dataclass(frozen=True)
class Run:
    command: str
    inputs: list[Path]
    options: dict[str, Any] = field(default_factory=dict)
    output: Path | None = None

    def on(self, source: Path, **options: Any) -> "Run":
        return replace(self, inputs=[source], options=self.options | options)

    @property
    def shell(self) -> list[object]:
        options = [part for name, value in self.options.items() for part in (flag(name), value)]
        output = ["-o", self.output, "--overwrite", "--quiet"] if self.output else []
        return [sys.executable, "-m", "tiledroads", self.command, *self.inputs, *options, *output]

    @property
    def python(self) -> list[object]:
        keywords = {name: str(value) for name, value in self.options.items()}
        keywords |= {"output": str(self.output), "overwrite": True} if self.output else {}
        call = f"tiledroads.{self.command}(*{list(map(str, self.inputs))}, **{keywords})"
        return [sys.executable, "-c", f"import tiledroads; {call}"]

    @property
    def decoding(self) -> list[object] | None:
        """On all cores, at full resolution. None where the inputs are vectors."""
        named = [*self.inputs, *(self.options.get(key) for key in ("heights", "training"))]
        rasters = [path for path in named if path and (path.suffix == ".tif" or path.is_dir())]
        return [sys.executable, "-c", _DECODE, *rasters] if rasters else None
