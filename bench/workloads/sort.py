"""The sort workloads and their targets."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import rowfold
from bench import data, timing
from bench.peers.sort import peers
from bench.references.sort import Problem
from bench.targets import Target, at_most, faster_than
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Sort: stable and ascending, with indices, which are int32 but for PyTorch's and NumPy's. "
    "CUB's candidates are DeviceRadixSort, DeviceSegmentedRadixSort and DeviceSegmentedSort."
)


class Case(NamedTuple):
    rows: int
    length: int
    dtype: torch.dtype = torch.float32
    device: str = "cuda"
    power_law: bool = False  # rows are segments of a flat array, and `length` is their mean


# Microseconds on an H100.
H100_TARGETS = {
    "rows-32": (Case(1 << 20, 32), 200),
    "rows-1000": (Case(65536, 1000), 800),
    "rows-8192": (Case(4096, 8192), 650),
    "logits-64": (Case(64, 151936), 330),
    "one-row": (Case(1, 1 << 26), 1900),
    "ragged": (Case((1 << 26) // 1000, 1000, power_law=True), 1600),
}

WITHOUT_TARGETS = {
    "logits-1": Case(1, 151936),
    "logits-bf16": Case(64, 151936, torch.bfloat16),
    "ragged-8": Case((1 << 26) // 8, 8, power_law=True),
}

CPU_SPEEDUP = 3  # over the faster of PyTorch and NumPy
CPU_CASES = {
    "cpu-rows-32": Case(32768, 32, device="cpu"),
    "cpu-rows-1000": Case(1024, 1000, device="cpu"),
    "cpu-logits": Case(8, 151936, device="cpu"),
    "cpu-one-row": Case(1, 1 << 22, device="cpu"),
}


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, microseconds) in H100_TARGETS.items():
        yield workload(settings, name, case, at_most(microseconds))
    for name, case in WITHOUT_TARGETS.items():
        yield workload(settings, name, case, None)
    for name, case in CPU_CASES.items():
        yield workload(settings, name, case, faster_than(CPU_SPEEDUP, "torch", "numpy"))


def workload(settings: Settings, name: str, case: Case, target: Target | None) -> Workload:
    shape = f"{case.rows}x{'~' * case.power_law}{case.length} {data.TYPE_NAMES[case.dtype]}"
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case, settings)
    return Workload(f"sort/{name}", case.device, shape, target, clock, prepare)


def _problem(case: Case) -> Problem:
    generator = torch.Generator(case.device).manual_seed(0)
    if not case.power_law:
        return Problem(data.normal((case.rows, case.length), generator).to(case.dtype))
    offsets = data.power_law_offsets(case.rows * case.length, case.rows, generator)
    return Problem(data.normal((int(offsets[-1]),), generator).to(case.dtype), offsets)


def _trial(case: Case, settings: Settings) -> Trial:
    problem = _problem(case)
    x = problem.x
    out = torch.empty_like(x), torch.empty_like(x, dtype=torch.int32)
    output_bytes = sum(tensor.nbytes for tensor in out)

    def run(x: torch.Tensor) -> Any:
        return rowfold.sort(x, offsets=problem.offsets, return_indices=True, out=out)

    return Trial(
        inputs=(x,),
        rowfold=writing_to(out, Call(run, lambda _: problem.check(out))),
        plan=lambda: rowfold.plan(run, x),
        peers=peers(problem, settings),
        bytes_moved=x.nbytes + output_bytes,
        workspace_limit=output_bytes * 11 // 10 + (1 << 20),
    )
