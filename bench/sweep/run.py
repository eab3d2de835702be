"""Check and time the cells of a sweep. All cells of a type are views of the same data."""

import functools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

import rowfold
from bench import timing
from bench.compile_ahead import compile_ahead
from bench.data import TYPES_BY_NAME
from bench.measure import recording_failure
from bench.references.topk import Selection, check_by_threshold, empty_selection
from bench.sweep.results import Cell, Timing
from bench.targets import floor_us
from bench.views import Matrix

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ALIGNMENT = 256  # of each view, in elements


def warm(cells: Sequence[Cell], strategy: str | None = None, order: str = "any") -> None:
    """Make the cells' data, and compile their kernels on threads. No top-k runs."""

    def plan(cell: Cell) -> Callable[[], object]:
        x = _views(cell)[0]
        return lambda: rowfold.plan(_topk, x, cell, order, _outputs(cell, x))

    shuffled = random.Random(0).sample(cells, len(cells))  # neighbours would compile alike
    compile_ahead(map(plan, shuffled), strategy=strategy)


def measure(cell: Cell, strategy: str | None = None, order: str = "any") -> Timing:
    """A wrong result, or any other failure, is recorded in place of the time."""
    views = _views(cell)
    x = views[0]
    values, indices = out = _outputs(cell, x)
    indices.fill_(-2)  # the memory may hold an earlier answer
    values.view(torch.uint8).fill_(0xFF)
    card = torch.cuda.get_device_name() if x.is_cuda else ""
    floor = floor_us(x.nbytes + values.nbytes + indices.nbytes, 0, card)
    found = Timing(cell, x.nbytes, floor and round(floor, 2))
    run = functools.partial(_topk, cell=cell, order=order, out=out)
    clock = timing.brief_graph_time if x.is_cuda else timing.wall_time
    with recording_failure(found), rowfold.options(strategy=strategy):
        plan = rowfold.plan(run, x)
        found.strategy = plan.strategy
        run(x)
        check_by_threshold(x, cell.axis, out, order)
        found.microseconds = round(clock(run, [(view,) for view in views]), 2)
        if plan.workspace_bytes:
            torch.cuda.empty_cache()  # only this frees the memory of the graph
    return found


def _topk(x: torch.Tensor, cell: Cell, order: Any, out: Selection) -> None:
    rowfold.topk(x, cell.k, axis=cell.axis, order=order, index_dtype="int32", out=out)


def _outputs(cell: Cell, x: torch.Tensor) -> Selection:
    return empty_selection(x, cell.shape, cell.axis, cell.k)


def _views(cell: Cell) -> list[torch.Tensor]:
    """Return inputs to rotate over, as many as the benchmark would have copies."""
    dtype, elements = TYPES_BY_NAME[cell.type], math.prod(cell.shape)
    memory = _memory(dtype, math.ceil(elements * dtype.itemsize / timing.ROTATION_BYTES))
    step = math.ceil(elements / ALIGNMENT) * ALIGNMENT
    starts = range(0, len(memory) - elements + 1, step)[: timing.MOST_COPIES]
    return [memory[start : start + elements].view(cell.shape) for start in starts]


@functools.cache
def _memory(dtype: torch.dtype, rotations: int) -> torch.Tensor:
    elements = rotations * timing.ROTATION_BYTES // dtype.itemsize
    return Matrix(1, elements, dtype).memory(torch.Generator(DEVICE).manual_seed(0))
