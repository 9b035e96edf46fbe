"""How the benchmarks take times."""

import time
from collections.abc import Callable
from typing import Any

Timing = tuple[float, float]  # the peer's seconds, and ours


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The best time, and the output."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        output = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), output
