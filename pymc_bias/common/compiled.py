"""What the Numba kernels share. Importing this loads Numba."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

_WORK_PER_THREAD = 1_500_000


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Sums may be reordered so that they vectorise; NaN and infinity keep their meaning."""
    flags = {"reassoc", "contract", "arcp", "nsz"}
    return numba.njit(cache=True, nogil=True, fastmath=flags, error_model="numpy")(function)


@compiled
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def in_threads(kernel: Callable[[slice], None], count: int, work: float) -> None:
    """Run a kernel over slices of `count` items; `work` is roughly the total in nanoseconds.

    Plain threads, unlike Numba's own pool, survive the fork that `pm.sample` makes.
    """
    threads = int(min(numba.config.NUMBA_NUM_THREADS, count, work / _WORK_PER_THREAD))
    if threads < 2:
        return kernel(slice(None))
    parts = [slice(count * j // threads, count * (j + 1) // threads) for j in range(threads)]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(kernel, parts[1:])
        kernel(parts[0])
        list(others)
