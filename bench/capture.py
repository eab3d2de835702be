"""Record work in a CUDA graph, such that a failure to do so leaves the process fit to go on."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

# The pinned-memory allocator goes on consulting a graph whose capture never ended properly.
_abandoned: list[torch.cuda.CUDAGraph] = []


class CaptureError(Exception):
    """The work cannot be held in a CUDA graph."""


def capture(work: Callable[[], None]) -> torch.cuda.CUDAGraph:
    """Unlike torch.cuda.graph, this does not empty the allocator's cache, which is slow."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin(pool, capture_error_mode="relaxed")
        try:
            with _refusing_to_wait():
                work()
        except Exception as error:
            with suppress(CaptureError):  # the first error says more
                _end(graph, pool)
            raise CaptureError(error) from error
        _end(graph, pool)
    return graph


def _end(graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
    try:
        graph.capture_end()
    except RuntimeError as error:
        # The driver has given the capture up, but PyTorch's allocator has not heard, and would
        # never empty its cache again.
        _abandoned.append(graph)
        with suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        raise CaptureError(error) from error


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Have PyTorch raise before it waits for the GPU, which would spoil the capture."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
