"""The workloads of aggregation, its gradient and the building of a Graph, and their targets."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

import rowfold
from bench import data, timing
from bench.graphs import ARXIV, PRODUCTS, REDDIT, Case, problem_of
from bench.peers.aggregate import peers
from bench.references.compare import require_equal
from bench.targets import Target, at_most, faster_than, times_workload
from bench.workload import Call, Settings, Trial, Workload, writing_to
from rowfold._frameworks.torch import TORCH

LEGEND = (
    "Aggregate: the floor counts each array once, however often a row is gathered. .backward is "
    "the gradient of x, given the transpose and the winners, and .graph builds a Graph. The star "
    "is one destination with 10^7 leaves; even shares the same edges out, 16 to a destination."
)
OPS = ("max", "sum")

# Microseconds on an H100, for max and sum alike.
H100_TARGETS = {
    "small": (Case(640, 10240, 80, cap=64), 3.5),
    "arxiv": (ARXIV, 330),
    "reddit": (REDDIT, 5200),
    "products": (PRODUCTS, 20000),
}
BACKWARD_OVER_FORWARD = 3

STAR = Case(1, 10**7, 64)
EVEN = replace(STAR, destinations=STAR.edges // 16)
STAR_OVER_EVEN = 2

CPU_SPEEDUP = 1.5  # over torch.sparse.mm


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, microseconds) in H100_TARGETS.items():
        yield from (forward(name, case, op, at_most(microseconds)) for op in OPS)
        yield from (backward(name, case, op) for op in OPS)
        yield building(name, case)

    yield from (forward("even", EVEN, op, None) for op in OPS)
    for op in OPS:
        yield forward("star", STAR, op, times_workload(STAR_OVER_EVEN, f"aggregate/even.{op}"))

    on_cpu = replace(ARXIV, device="cpu")
    yield forward("cpu-arxiv", on_cpu, "max", faster_than(CPU_SPEEDUP, "sparse_mm"))


def forward(name: str, case: Case, op: str, target: Target | None) -> Workload:
    return _workload(f"{name}.{op}", case, target, functools.partial(_forward_trial, case, op))


def backward(name: str, case: Case, op: str) -> Workload:
    target = times_workload(BACKWARD_OVER_FORWARD, f"aggregate/{name}.{op}")
    prepare = functools.partial(_backward_trial, case, op)
    return _workload(f"{name}.backward-{op}", case, target, prepare)


def building(name: str, case: Case) -> Workload:
    return _workload(f"{name}.graph", case, None, functools.partial(_building_trial, case))


def _workload(
    name: str, case: Case, target: Target | None, prepare: Callable[[], Trial]
) -> Workload:
    clock = timing.clock_for(case.device)
    return Workload(f"aggregate/{name}", case.device, str(case), target, clock, prepare)


def _forward_trial(case: Case, op: Any) -> Trial:
    problem = problem_of(case)
    assert problem.col_idx is not None
    inputs = (problem.row_ptr, problem.col_idx, problem.x)
    out = problem.x.new_empty(problem.out_shape)

    def run(row_ptr: torch.Tensor, col_idx: torch.Tensor, x: torch.Tensor) -> Any:
        return rowfold.aggregate(row_ptr, col_idx, x, op, out=out)

    return Trial(
        inputs=inputs,
        rowfold=writing_to(out, Call(run, lambda _: problem.check(op, out))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers=peers(problem, op) if case.cap else {},  # one bag of 10^7 would take seconds
        bytes_moved=sum(tensor.nbytes for tensor in (*inputs, out)),
    )


def _backward_trial(case: Case, op: str) -> Trial:
    """This calls the C operation itself.

    Autograd would run it on the forward pass's stream, which is not the one being captured, and on
    a thread that does not see a forced strategy.
    """
    problem = problem_of(case)
    grad_out = data.normal(problem.out_shape, torch.Generator(case.device).manual_seed(1))
    grad_x = torch.empty_like(problem.x)
    rotated = {"grad_out": grad_out, **problem.transpose._asdict()}
    if op == "max":
        rotated["indices"] = problem.maxima.edges
        expected = problem.gradient_of_maxima(grad_out)
    else:
        expected = problem.reversed(grad_out).sums
    fixed = {"row_ptr": problem.row_ptr, "col_idx": problem.col_idx, "op": op, "grad_x": grad_x}

    def run(*inputs: torch.Tensor) -> None:
        given = fixed | dict(zip(rotated, inputs, strict=True))
        TORCH.run("aggregate_backward", sum(given.items(), ()))

    inputs = tuple(rotated.values())
    unread_bytes = problem.transpose.edges.nbytes if op == "sum" else 0
    return Trial(
        inputs=inputs,
        rowfold=writing_to(grad_x, Call(run, lambda _: expected.check(grad_x))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers={},
        bytes_moved=sum(tensor.nbytes for tensor in (*inputs, grad_x)) - unread_bytes,
    )


def _building_trial(case: Case) -> Trial:
    problem = problem_of(case)
    assert problem.col_idx is not None
    inputs = (problem.row_ptr, problem.col_idx)

    def run(row_ptr: torch.Tensor, col_idx: torch.Tensor) -> Any:
        return rowfold.Graph(row_ptr, col_idx, len(problem.x))

    def check(graph: Any) -> None:
        for name, expected in problem.transpose._asdict().items():
            require_equal(name, getattr(graph._transpose, name), expected)

    return Trial(inputs, lambda: Call(run, check), lambda: rowfold.plan(run, *inputs), peers={})
