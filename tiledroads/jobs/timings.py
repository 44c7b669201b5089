"""How long each stage of a job took, for its report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def timed(timings: dict[str, float], stage: str) -> Iterator[None]:
    """Put the seconds that the block takes into `timings[stage]`."""
    start = time.perf_counter()
    yield
    timings[stage] = time.perf_counter() - start
