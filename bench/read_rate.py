"""How fast the CPU reads its memory, which the CPU reductions are held against."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from bench.timing import ROTATION_BYTES, Run, wall_time


def read_rate() -> float:
    """Return the GB/s of the fastest plain reduction of one large array, on the threads allowed."""
    return _measure(torch.get_num_threads())


@functools.cache
def _measure(threads: int) -> float:
    x = torch.arange(ROTATION_BYTES // 4, dtype=torch.float32)
    with ThreadPoolExecutor(threads) as pool:

        def numpy_max(x: torch.Tensor) -> object:  # NumPy has no threads, but lets go of the GIL
            return list(pool.map(np.max, np.array_split(x.numpy(), threads)))

        reads: list[Run] = [
            torch.sum,
            torch.amax,
            lambda x: x.view(torch.int64).sum(),
            lambda x: torch.dot(x, x),
            lambda x: torch.dot(*x.chunk(2)),
            numpy_max,
        ]
        return x.nbytes / min(wall_time(read, [(x,)]) for read in reads) / 1e3
