"""Running a command while watching the clock and the memory of all its processes."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from data import require_data


class Cost(NamedTuple):
    seconds: float
    gigabytes: float


def cost_of(*command: object) -> Cost:
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.03)
    if process.returncode:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - start, peak / 1e9)


def extract_command(source: object, output: Path, *options: object) -> tuple[object, ...]:
    common = "-o", output, "--overwrite", "--quiet"
    return sys.executable, "-m", "tiledroads", "extract", source, *common, *options


def median_of_three(*command: object) -> Cost:
    costs = sorted(cost_of(*command) for _ in range(3))
    return Cost(costs[1].seconds, max(cost.gigabytes for cost in costs))


def big_scene(folder: Path, side: int) -> Path:
    """Made on first use, and kept."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / f"scene-{side}.tif").exists():
        cost_of(sys.executable, require_data() / "tools/big_scene.py", side, path)
    return path
