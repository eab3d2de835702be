"""The workloads that find medians and deciles, and their targets."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import rowfold
from bench import data, timing
from bench.peers.quantile import peers
from bench.references.compare import require_equal
from bench.references.quantile import quantiles
from bench.targets import Target, at_most, faster_than, times_workload
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = "Quantile: linear, of normal data. PyTorch's medians give the lower of the middle two."

MEDIAN, DECILES = (0.5,), tuple(i / 10 for i in range(1, 10))


class Case(NamedTuple):
    rows: int
    length: int
    dtype: torch.dtype = torch.float32
    is_ragged: bool = False  # `length` is then the mean of a power law
    device: str = "cuda"
    q: tuple[float, ...] = MEDIAN


# Microseconds for the median on an H100.
H100_TARGETS = {
    "short": (Case(65536, 1001), 240),
    "long": (Case(64, 1 << 20), 130),
    "single": (Case(1, 1 << 26), 130),
}
UNTARGETED = {
    "tiny": Case(1 << 21, 32),
    "medium": Case(4096, 16384),
    "bf16": Case(64, 1 << 20, torch.bfloat16),
    "ragged": Case(67108, 1000, is_ragged=True),
}
ON_A_CPU = {
    "cpu-tiny": Case(65536, 16, device="cpu"),
    "cpu-short": Case(1024, 1001, device="cpu"),
    "cpu-single": Case(1, 1 << 22, device="cpu"),
}


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, microseconds) in H100_TARGETS.items():
        yield workload(name, case, at_most(microseconds))
        thrice = times_workload(3, f"quantile/{name}")
        yield workload(f"{name}-deciles", case._replace(q=DECILES), thrice)
    for name, case in UNTARGETED.items():
        yield workload(name, case, None)
    for name, case in ON_A_CPU.items():
        yield workload(name, case, faster_than(3, "numpy"))


def workload(name: str, case: Case, target: Target | None) -> Workload:
    dtype = "bf16" if case.dtype == torch.bfloat16 else "f32"
    shape = f"{case.rows}x{'~' * case.is_ragged}{case.length} {dtype}"
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case)
    return Workload(f"quantile/{name}", case.device, shape, target, clock, prepare)


def _trial(case: Case) -> Trial:
    generator = torch.Generator(case.device).manual_seed(0)
    x, offsets = data.normal((case.rows, case.length), generator).to(case.dtype), None
    if case.is_ragged:
        x, offsets = x.flatten(), data.power_law_offsets(x.numel(), case.rows, generator).long()
    expected = quantiles(x, case.q, offsets)
    out = torch.empty_like(expected)

    def run(x: torch.Tensor) -> Any:
        return rowfold.quantile(x, case.q, offsets=offsets, empty=0, out=out)

    return Trial(
        inputs=(x,),
        rowfold=writing_to(out, Call(run, lambda _: require_equal("quantiles", out, expected))),
        plan=lambda: rowfold.plan(run, x),
        peers={} if case.is_ragged else peers(x, case.q, expected),
        bytes_moved=x.nbytes + out.nbytes,
    )
