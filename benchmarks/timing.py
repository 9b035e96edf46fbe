"""How the benchmarks take times."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

Timing = tuple[float, float]  # the peer's seconds, and ours


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The best time, and the output."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        output = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), output


def in_turns(
    peer: Callable[[], Any], ours: Callable[[], Any], repeats: int = 5
) -> tuple[Timing, Any, Any]:
    """The best times, and both outputs. Taking turns, both meet the same load on the machine."""
    turns = [(timed(peer, 1), timed(ours, 1)) for _ in range(repeats)]
    best = min(turn[0][0] for turn in turns), min(turn[1][0] for turn in turns)
    return best, turns[-1][0][1], turns[-1][1][1]


def seconds_a_round(files: Iterable[Path]) -> float:
    """From files of which each round leaves one."""
    return float(np.median(np.diff(sorted(file.stat().st_mtime for file in files))))
