"""The workloads that OR bitmaps and count their bits, and their targets."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import rowfold
from bench import data, timing
from bench.peers import popcount as peer
from bench.peers.compiled import compiled
from bench.references import popcount as reference
from bench.references.compare import require_equal
from bench.targets import Target, at_most
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = "Popcount: OR of int32 rows, counted into float32. The peers count with shifts and masks."


class Case(NamedTuple):
    rows: int
    words: int
    device: str = "cuda"


# Microseconds on an H100.
H100_TARGETS = {
    "small": (Case(4, 24), 1.1),
    "rows-4": (Case(4, 1 << 26), 430),
    "rows-64": (Case(64, 1 << 22), 352),
}


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, microseconds) in H100_TARGETS.items():
        yield workload(name, case, at_most(microseconds))


def workload(name: str, case: Case, target: Target | None) -> Workload:
    shape = f"{case.rows}x{case.words} i32"
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case)
    return Workload(f"popcount/{name}", case.device, shape, target, clock, prepare)


def _trial(case: Case) -> Trial:
    generator = torch.Generator(case.device).manual_seed(0)
    bitmaps = data.sparse_bitmaps(case.rows, case.words, generator)
    expected = reference.counts_of_union(bitmaps)
    out = torch.empty_like(expected)

    def run(bitmaps: torch.Tensor) -> Any:
        return rowfold.popcount(bitmaps, "or", dtype="float32", out=out)

    def check(found: torch.Tensor) -> None:
        require_equal("counts", found, expected)

    eager = Call(peer.counts_of_union, check)
    return Trial(
        inputs=(bitmaps,),
        rowfold=writing_to(out, Call(run, lambda _: check(out))),
        plan=lambda: rowfold.plan(run, bitmaps),
        peers={"torch": lambda: eager, "compiled": lambda: compiled(eager)},
        bytes_moved=bitmaps.nbytes + out.nbytes,
    )
