"""The workloads of max, argmax and sum, and their targets."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

import rowfold
from bench import data, timing
from bench.peers.reduce import peers
from bench.references.reduce import Problem
from bench.targets import Target, at_most, faster_than, of_read_rate
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Reduce: a sum has the target of the max. torch is eager PyTorch and compiled is "
    "torch.compile; triton is the benchmark's own kernel, under the best of its tiles (rows x "
    "columns, warps). The CPU's read rate is that of the fastest reduction of one large array."
)


@dataclass(frozen=True)
class Case:
    """A recipe for a Problem."""

    rows: int
    length: int
    dtype: torch.dtype = torch.float32
    axis: int = -1
    device: str = "cuda"
    power_law: bool = False  # rows are segments of a flat array, and `length` is their mean

    def __str__(self) -> str:
        length = f"~{self.length}" if self.power_law else self.length
        axis = " axis=0" if self.axis == 0 else ""
        return f"{self.rows}x{length} {data.TYPE_NAMES[self.dtype]}{axis}"


# Microseconds on an H100: for max and sum, and for argmax.
H100_TARGETS = {
    "rows-16": (Case(1 << 22, 16), 96, 98),
    "rows-80": (Case(1 << 20, 80), 115, 118),
    "rows-1000": (Case(65536, 1000), 87, 88),
    "rows-1001": (Case(65536, 1001, torch.bfloat16), 46, 50),
    "rows-4096": (Case(4096, 4096), 24, 25),
    "logits-64": (Case(64, 151936, torch.bfloat16), 9.5, 10.5),
    "logits-1": (Case(1, 151936), 3.3, 3.8),
    "long": (Case(4, 1 << 24), 91, 92),
    "ragged-8": (Case((1 << 26) // 8, 8, power_law=True), 140, 220),
    "ragged-1000": (Case((1 << 26) // 1000, 1000, power_law=True), 115, 125),
    "axis0": (Case(65536, 1000, axis=0), 87, None),
}

CPU_READ_SHARE = 0.8  # for max and sum, on rows of at least CPU_LONG_ROW
CPU_LONG_ROW = 80
CPU_ARGMAX_SPEEDUPS = {"rows-16": 3, "rows-80": 3, "rows-1000": 3}


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, for_values, for_indices) in H100_TARGETS.items():
        yield workload(name, case, "max", at_most(for_values))
        yield workload(name, case, "argmax", at_most(for_indices) if for_indices else None)
        yield workload(name, case, "sum", at_most(for_values))

    for name, (case, _, _) in H100_TARGETS.items():
        row = functools.partial(workload, f"cpu-{name}", replace(case, device="cpu"))
        if case.length >= CPU_LONG_ROW:
            yield from (row(op, of_read_rate(CPU_READ_SHARE)) for op in ("max", "sum"))
        if name in CPU_ARGMAX_SPEEDUPS:
            yield row("argmax", faster_than(CPU_ARGMAX_SPEEDUPS[name], "torch", "numpy"))


def workload(name: str, case: Case, op: str, target: Target | None) -> Workload:
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case, op)
    return Workload(f"reduce/{name}.{op}", case.device, str(case), target, clock, prepare)


@functools.lru_cache(maxsize=1)  # the operators of a case share its data and its references
def _problem(case: Case) -> Problem:
    generator = torch.Generator(case.device).manual_seed(0)
    shape: data.Shape = (case.rows, case.length)
    offsets = None
    if case.power_law:
        offsets = data.power_law_offsets(case.rows * case.length, case.rows, generator)
        shape = (int(offsets[-1]),)
    return Problem(data.normal(shape, generator).to(case.dtype), case.axis, offsets)


def _trial(case: Case, op: Any) -> Trial:
    problem = _problem(case)
    x = problem.x
    inputs = (x,) if problem.offsets is None else (x, problem.offsets)
    segments = case.length if case.axis == 0 else case.rows
    out = x.new_empty(segments, dtype=torch.int32 if op == "argmax" else x.dtype)

    def run(x: torch.Tensor, offsets: torch.Tensor | None = None) -> Any:
        if op == "argmax":
            return rowfold.argmax(x, axis=case.axis, offsets=offsets, index_dtype="int32", out=out)
        return rowfold.reduce(x, op, axis=case.axis, offsets=offsets, out=out)

    return Trial(
        inputs=inputs,
        rowfold=writing_to(out, Call(run, lambda _: problem.check(op, out))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers=peers(problem, op),
        bytes_moved=sum(tensor.nbytes for tensor in (*inputs, out)),
    )
