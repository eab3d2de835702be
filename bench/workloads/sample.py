"""The sampling workloads and their targets."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

import rowfold
from bench import data, timing
from bench.peers.sample import peers
from bench.references.sample import Controls, Problem
from bench.targets import Target, at_most, faster_than, times_workload
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Sample: logits of deviation 3 at temperature 0.8. k50 is top_k=50 with top_p=.9, and p is "
    "top_p=.9 alone, as are flat (deviation 0.1) and equal. torch.whole sorts each row if there "
    "is a top_k or a top_p, and torch.topk selects the top_k first."
)

UNFILTERED = Controls(temperature=0.8)
GREEDY = Controls(temperature=0.0)
NUCLEUS = UNFILTERED._replace(top_p=0.9)
K50 = NUCLEUS._replace(top_k=50)
K20000 = NUCLEUS._replace(top_k=20000)
FILTERS = {"k50": K50, "p": NUCLEUS}


@dataclass(frozen=True)
class Case:
    """A recipe for a Problem."""

    rows: int
    controls: Controls | list[Controls]  # the rows take turns at a list's, which go as tensors
    length: int = 151936
    dtype: torch.dtype = torch.float32
    fill: data.Fill = data.normal
    scale: float = 3
    device: str = "cuda"
    logprobs: bool = False

    def __str__(self) -> str:
        return f"{self.rows}x{self.length} {data.TYPE_NAMES[self.dtype]}"


# Microseconds on an H100, by the number of rows.
H100_TARGETS = {"k50": {1: 10, 64: 26, 256: 70}, "p": {1: 17, 64: 52, 256: 160}}

# Rows whose nucleus is most of the vocabulary take at most this multiple of the time of p.
FLAT_FACTOR = 2
FLAT_CASES = {
    "flat": Case(1, NUCLEUS, scale=0.1),
    "equal": Case(1, NUCLEUS, fill=data.all_equal, scale=0),
}

WITHOUT_TARGETS = {
    "greedy-64": Case(64, GREEDY),
    "unfiltered-64": Case(64, UNFILTERED),
    "min-p-64": Case(64, UNFILTERED._replace(min_p=0.05)),
    "k20000-64": Case(64, K20000),
    "mixed-64": Case(64, [GREEDY, K50, K20000, NUCLEUS, UNFILTERED]),
    "per-row-k50-64": Case(64, [K50]),
    "logprob-k50-64": Case(64, K50, logprobs=True),
    "bf16-k50-64": Case(64, K50, dtype=torch.bfloat16),
    "bf16-p-64": Case(64, NUCLEUS, dtype=torch.bfloat16),
    "long-k50-1": Case(1, K50, 1 << 20),
    "long-k50-64": Case(64, K50, 1 << 20),
    "long-p-1": Case(1, NUCLEUS, 1 << 20),
    "long-p-64": Case(64, NUCLEUS, 1 << 20),
    "short-p-4096": Case(4096, NUCLEUS, 1000),
}

# Speed-ups over PyTorch's sort.
CPU_TARGETS = {"k50": 20, "p": 10}
CPU_ROWS = (1, 64)


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, targets in H100_TARGETS.items():
        for rows, microseconds in targets.items():
            yield workload(f"{name}-{rows}", Case(rows, FILTERS[name]), at_most(microseconds))
    for (name, case), rows in itertools.product(FLAT_CASES.items(), H100_TARGETS["p"]):
        target = times_workload(FLAT_FACTOR, f"sample/p-{rows}")
        yield workload(f"{name}-{rows}", replace(case, rows=rows), target)
    yield from (workload(name, case, None) for name, case in WITHOUT_TARGETS.items())

    (rows, length), fill, skipped = data.model_logits(settings.logits)
    for name, controls in FILTERS.items():
        case = Case(rows, controls, length, fill=fill, scale=1)
        yield replace(workload(f"model-{name}", case, None), skipped=skipped)

    for (name, speedup), rows in itertools.product(CPU_TARGETS.items(), CPU_ROWS):
        case = Case(rows, FILTERS[name], device="cpu")
        yield workload(f"cpu-{name}-{rows}", case, faster_than(speedup, "torch.whole"))


def workload(name: str, case: Case, target: Target | None) -> Workload:
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case)
    return Workload(f"sample/{name}", case.device, str(case), target, clock, prepare)


def _problem(case: Case) -> Problem:
    generator = torch.Generator(case.device).manual_seed(0)
    x = (case.scale * case.fill((case.rows, case.length), generator)).to(case.dtype)
    controls = case.controls
    if isinstance(controls, list):
        turns = itertools.islice(itertools.cycle(controls), case.rows)
        columns = zip(*turns, strict=True)
        controls = Controls._make(torch.tensor(column, device=case.device) for column in columns)
    return Problem(x, data.uniform((case.rows,), generator), controls)


def _trial(case: Case) -> Trial:
    problem = _problem(case)
    x, uniform = problem.logits, problem.uniform
    tokens, logprobs = torch.empty_like(uniform, dtype=torch.int32), torch.empty_like(uniform)
    outputs = (tokens, logprobs) if case.logprobs else (tokens,)
    keywords = problem.controls._asdict()
    keywords |= {"return_logprob": case.logprobs, "out": outputs if case.logprobs else tokens}

    def run(x: torch.Tensor) -> Any:
        return rowfold.sample(x, uniform, **keywords)

    def check(_: object) -> None:
        problem.check_draw(tokens)
        if case.logprobs:
            problem.check_logprobs(tokens, logprobs)

    return Trial(
        inputs=(x,),
        rowfold=writing_to(outputs, Call(run, check)),
        plan=lambda: rowfold.plan(run, x),
        peers=peers(problem, case.logprobs),
        bytes_moved=sum(tensor.nbytes for tensor in (x, uniform, *outputs)),
    )
