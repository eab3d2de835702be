"""The sampling workloads and their targets."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

import rowfold
from bench import data, timing
from bench.peers.sample import after_edits, peers, ranked
from bench.references.sample import Controls, Edits, Problem, check_ranked
from bench.targets import Target, at_most, faster_than, times_workload
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Sample: logits of deviation 3 at temperature 0.8. k50 is top_k=50 with top_p=.9, and p is "
    "top_p=.9 alone, as are flat (deviation 0.1) and equal. torch.whole sorts each row if there "
    "is a top_k or a top_p, and torch.topk selects the top_k first. server adds a seed, a grammar "
    "that allows half the tokens, 16 biases and all penalties over 2048 tokens. logprobs has top=5."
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
    kind: str = "plain"  # or "server", or "logprobs"

    def __str__(self) -> str:
        return f"{self.rows}x{self.length} {data.TYPE_NAMES[self.dtype]}"


# Microseconds on an H100, by the number of rows.
H100_TARGETS: dict[str, dict[int, float]] = {
    "k50": {1: 7.5, 64: 20, 256: 70},
    "p": {1: 13, 64: 35, 256: 160},
}
SERVER_TARGET, LOGPROBS_TARGET = 28, 31
BIASES, HISTORY, TOP = 16, 2048, 5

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
    "server-k50-1": Case(1, K50, kind="server"),
    "server-p-64": Case(64, NUCLEUS, kind="server"),
    "logprobs-1": Case(1, K50, kind="logprobs"),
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
    yield workload("server-k50-64", Case(64, K50, kind="server"), at_most(SERVER_TARGET))
    yield workload("logprobs-64", Case(64, K50, kind="logprobs"), at_most(LOGPROBS_TARGET))
    yield from (workload(name, case, None) for name, case in WITHOUT_TARGETS.items())

    (rows, length), fill, skipped = data.model_logits(settings.logits)
    for name, controls in FILTERS.items():
        case = Case(rows, controls, length, fill=fill, scale=1)
        yield replace(workload(f"model-{name}", case, None), skipped=skipped)

    for (name, speedup), rows in itertools.product(CPU_TARGETS.items(), CPU_ROWS):
        case = Case(rows, FILTERS[name], device="cpu")
        yield workload(f"cpu-{name}-{rows}", case, faster_than(speedup, "torch.whole"))


def workload(name: str, case: Case, target: Target | None) -> Workload:
    trial = {"plain": _trial, "server": _server_trial, "logprobs": _logprobs_trial}[case.kind]
    clock, prepare = timing.clock_for(case.device), functools.partial(trial, case)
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


def _edits(case: Case) -> Edits:
    """Low ids are the commonest in a history, as in a real vocabulary."""
    generator = torch.Generator(case.device).manual_seed(1)
    ones = torch.ones(case.rows, device=case.device)
    allowed = data.uniform_indices(case.rows * -(-case.length // 32) * 4, 256, generator)
    biased = data.uniform((case.rows, case.length), generator).topk(BIASES).indices
    history = case.length ** data.uniform((case.rows, HISTORY), generator) - 1
    return Edits(
        allowed.to(torch.uint8).view(case.rows, -1).view(torch.int32), biased.int(),
        data.normal(biased.shape, generator), history.int(),
        (ones * HISTORY / 2).int(), ones * 1.1, ones * 0.1, ones * 0.5,
    )  # fmt: skip


def _server_trial(case: Case) -> Trial:
    raw, edits = _problem(case), _edits(case)
    seeds = torch.arange(case.rows, device=case.device)
    # A token among equals shows its seed's uniform, as finely as the check needs.
    equals = torch.zeros(1 << 20, device=case.device).expand(case.rows, -1)
    uniform = (rowfold.sample(equals, seed=seeds, step=7) + 0.5) / (1 << 20)
    problem = Problem(edits.apply(raw.logits), uniform, raw.controls)
    tokens, keywords = torch.empty_like(seeds), raw.controls._asdict() | edits._asdict()

    def run(x: torch.Tensor) -> Any:
        return rowfold.sample(x, seed=seeds, step=7, out=tokens, **keywords)

    return Trial(
        inputs=(raw.logits,),
        rowfold=writing_to(tokens, Call(run, problem.check_draw)),
        plan=lambda: rowfold.plan(run, raw.logits),
        peers={"torch": functools.partial(after_edits, problem, edits)},
        bytes_moved=sum(tensor.nbytes for tensor in (raw.logits, *edits)),
    )


def _logprobs_trial(case: Case) -> Trial:
    x = _problem(case).logits
    tokens = data.uniform_indices(
        case.rows, case.length, torch.Generator(case.device).manual_seed(1)
    )
    out, check = rowfold.logprobs(x, tokens, top=TOP), functools.partial(check_ranked, x, tokens)

    def run(x: torch.Tensor) -> Any:
        return rowfold.logprobs(x, tokens, top=TOP, out=out)

    return Trial(
        inputs=(x,),
        rowfold=writing_to(out, Call(run, check)),
        plan=lambda: rowfold.plan(run, x),
        peers={"torch": lambda: Call(lambda x: ranked(x, tokens, TOP), check)},
        bytes_moved=x.nbytes,
    )
