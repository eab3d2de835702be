"""Compile kernels on every core before the timing starts, as the GPU would idle through each."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import rowfold
from bench.timing import usable_cores


def compile_ahead(plans: Iterable[Callable[[], object]], **options: Any) -> None:
    """Make each call of `rowfold.plan` under these options. Failures are left to the timed call.

    A plan holds its inputs, so the next is drawn only when there is a thread for it.
    """
    idle = threading.Semaphore(usable_cores())

    def compile_one(plan: Callable[[], object]) -> None:
        try:
            with rowfold.options(**options):
                plan()
        finally:
            idle.release()

    with ThreadPoolExecutor(usable_cores()) as pool:
        for plan in plans:
            idle.acquire()
            pool.submit(compile_one, plan)
