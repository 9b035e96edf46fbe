"""How the cores are used: one file per thread, and no threads inside a matrix product."""

import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from fedfault import progress

_MAX_THREADS = 4  # each holds a block of samples, or a whole MAT file

_controller = cache(ThreadpoolController)

# Once it has freed a block this large, glibc reuses smaller ones. Until then it returns each block
# of samples to the system, and faulting the next one in costs as much as its spectrum.
np.empty(30 * 2**20, np.uint8)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our matrices are small, and on a busy machine BLAS's spinning threads cost a hundredfold."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


def each[T, R](
    work: Callable[[T], R], items: Collection[T], description: str, threaded: bool
) -> list[R]:
    """The results in order. Of several errors, the first item's is raised."""
    with one_blas_thread(), progress.bar(description, len(items)) as set_done:
        pool = ThreadPoolExecutor(min(_MAX_THREADS, os.process_cpu_count() or 1))
        results: list[R] = []
        try:
            for result in (pool.map if threaded else map)(work, items):
                results.append(result)
                set_done(len(results))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return results
