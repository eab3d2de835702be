"""Top-k as CUB offers it, through cub_topk.cu. Only its sort returns the k in order."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from bench.data import Shape
from bench.references.topk import Problem
from bench.workload import Call, Contender

LONGEST_BATCHED = 8192  # DeviceBatchedTopK holds a segment in one block
MOST_SEPARATE_ROWS = 64  # DeviceTopK takes several launches for each row


class Arguments(ctypes.Structure):
    """`struct Call` of cub_call.cuh."""

    _fields_ = (
        ("temp", ctypes.c_void_p),
        ("temp_bytes", ctypes.c_size_t),
        *((name, ctypes.c_void_p) for name in ("stream", "keys", "ids", "values", "indices")),
        *((name, ctypes.c_void_p) for name in ("begins", "ends")),
        *((name, ctypes.c_int) for name in ("bfloat16", "rows", "length", "k", "parts")),
    )


class Step:
    """One entry point with its outputs and its temporary storage. Calling it enqueues it."""

    def __init__(
        self, library: ctypes.CDLL, name: str, like: torch.Tensor, shape: Shape, **fields: Any
    ) -> None:
        self.library, self.function = library, library[name]
        self.fields = fields  # keeps its tensors alive
        self.values = like.new_full(shape, torch.nan)
        self.indices = like.new_zeros(shape, dtype=torch.int32)
        self.arguments = Arguments(
            values=self.values.data_ptr(),
            indices=self.indices.data_ptr(),
            bfloat16=like.dtype == torch.bfloat16,
            **{k: v.data_ptr() if isinstance(v, torch.Tensor) else v for k, v in fields.items()},
        )
        self(like)  # without storage, this asks how much is needed
        self.temp = like.new_empty(max(self.arguments.temp_bytes, 1), dtype=torch.uint8)
        self.arguments.temp = self.temp.data_ptr()

    def __call__(self, keys: torch.Tensor) -> torch.Tensor:
        self.arguments.keys = keys.data_ptr()
        self.arguments.stream = torch.cuda.current_stream().cuda_stream
        if error := self.function(ctypes.byref(self.arguments)):
            raise RuntimeError(self.library.cub_take_error(error).decode())
        return self.values


def candidates(library: ctypes.CDLL, problem: Problem) -> dict[str, Contender]:
    found: dict[str, Callable[[ctypes.CDLL, Problem], Call]] = {}
    if problem.offsets is None and problem.lengths is None:
        rows, length = problem.x.shape
        if parts := parts_of_each_round(length, problem.k):
            found["cub.batched" if len(parts) == 1 else "cub.rounds"] = batched
        if rows <= MOST_SEPARATE_ROWS:
            found["cub.per-row"] = per_row
    found = found or {"cub.sort": segmented_sort}
    return {name: partial(make, library, problem) for name, make in found.items()}


def parts_of_each_round(length: int, k: int) -> list[int] | None:
    """Plan to cut a row into parts that fit a block, keep k of each, and repeat on those kept.

    Return None if a round would not halve the row, or would leave a part shorter than k.
    """
    parts = -(-length // LONGEST_BATCHED)
    last_part = length - (parts - 1) * -(-length // parts)
    if last_part < k or (parts > 1 and 2 * parts * k > length):
        return None
    if parts == 1:
        return [1]
    later = parts_of_each_round(parts * k, k)
    return [parts, *later] if later else None


def batched(library: ctypes.CDLL, problem: Problem) -> Call:
    (rows, length), k = problem.x.shape, problem.k
    steps: list[Step] = []
    for parts in parts_of_each_round(length, k) or ():
        ids = steps[-1].indices if steps else None
        fields = {"ids": ids, "rows": rows, "length": length, "k": k, "parts": parts}
        length = parts * k
        steps.append(Step(library, "cub_batched_topk", problem.x, (rows, length), **fields))

    def run(keys: torch.Tensor) -> torch.Tensor:
        for step in steps:
            keys = step(keys)
        return keys

    return Call(run, problem.check_values)


def per_row(library: ctypes.CDLL, problem: Problem) -> Call:
    (rows, length), k = problem.x.shape, problem.k
    step = Step(library, "cub_topk_per_row", problem.x, (rows, k), rows=rows, length=length, k=k)
    return Call(step, problem.check_values)


def segmented_sort(library: ctypes.CDLL, problem: Problem) -> Call:
    """Only the sort is timed: not numbering the keys before it, nor gathering the k after it."""
    x = problem.x
    begins, ends = (bound.int() for bound in problem.bounds)
    ids = torch.arange(x.numel(), dtype=torch.int32, device=x.device)
    fields = {"ids": ids, "begins": begins, "ends": ends, "rows": len(begins), "length": len(ids)}

    def check(values: torch.Tensor) -> None:
        leading = values[problem.leading_positions()]
        problem.check_values(leading.masked_fill(problem.padding(), -torch.inf))

    return Call(Step(library, "cub_segmented_sort", x, (len(ids),), **fields), check)
