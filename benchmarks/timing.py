"""Running a command while watching the clock and the memory of all its processes."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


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
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - start, peak / 1e9)


def median_cost(*command: object, repeats: int = 3) -> Cost:
    costs = sorted(cost_of(*command) for _ in range(repeats))
    return Cost(costs[repeats // 2].seconds, max(cost.gigabytes for cost in costs))
