"""Sampling as it is usually written in PyTorch. It sorts only where top-k or top-p needs it to."""

from functools import partial

import torch

from bench.references.sample import Controls, Edits, Problem
from bench.workload import Call, Contender

SLACK = 1e-3  # a running sum of 2^20 probabilities in float32 is far less exact than rowfold's


def peers(problem: Problem, with_logprobs: bool) -> dict[str, Contender]:
    """A top_k that all rows share lets torch.topk stand in for the sort of whole rows."""
    found: dict[str, Contender] = {"torch.whole": partial(eager, problem, with_logprobs)}
    if not isinstance(problem.controls.top_k, torch.Tensor) and problem.controls.top_k > 0:
        found["torch.topk"] = partial(eager, problem, with_logprobs, selects_first=True)
    return found


def eager(problem: Problem, with_logprobs: bool, selects_first: bool = False) -> Call:
    """Its draws are not in index order, so they are checked only for being among those kept."""
    controls = problem.controls

    def draw(logits: torch.Tensor) -> torch.Tensor:
        if not _may_differ(controls.temperature, 0):
            return logits.argmax(1)
        if _may_differ(controls.top_k, 0) or _may_differ(controls.top_p, 1):
            return _draw_sorted(logits, problem.uniform, controls, selects_first)
        return _draw_unsorted(logits, controls)

    def draw_with_logprobs(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = draw(logits)
        return tokens, logits.log_softmax(1, torch.float32).gather(1, tokens[:, None])[:, 0]

    def check_both(found: tuple[torch.Tensor, torch.Tensor]) -> None:
        problem.check_kept(found[0], SLACK)
        problem.check_logprobs(*found)

    if with_logprobs:
        return Call(draw_with_logprobs, check_both)
    return Call(draw, partial(problem.check_kept, slack=SLACK))


def after_edits(problem: Problem, edits: Edits) -> Call:
    """The problem's logits are the edited ones, and the call takes the raw ones."""
    plain = eager(problem, with_logprobs=False, selects_first=bool(problem.controls.top_k))
    return Call(lambda logits: plain.run(edits.apply(logits)), plain.check)


def ranked(logits: torch.Tensor, tokens: torch.Tensor, top: int) -> tuple[torch.Tensor, ...]:
    every, places = logits.log_softmax(1, torch.float32), tokens[:, None].long()
    ranks = (logits > logits.gather(1, places)).sum(1) + 1
    return every.gather(1, places)[:, 0], ranks, *every.topk(top)


def _draw_sorted(
    logits: torch.Tensor, uniform: torch.Tensor, controls: Controls, selects_first: bool
) -> torch.Tensor:
    temperature, top_k, top_p, min_p = map(_column, controls)
    length = logits.shape[1]
    if isinstance(temperature, torch.Tensor):  # a greedy row keeps one token
        greedy = temperature == 0
        temperature, top_k = temperature + greedy, torch.where(greedy, 1, top_k)
    if isinstance(top_k, torch.Tensor):
        top_k = top_k.where(top_k > 0, length)

    if selects_first:
        values, tokens = logits.topk(min(int(top_k), length))
    else:
        values, tokens = logits.sort(descending=True, stable=True)
    scaled = values.float() / temperature
    if _may_differ(top_k, 0) and not selects_first:
        scaled.masked_fill_(torch.arange(length, device=logits.device) >= top_k, -torch.inf)
    probabilities = scaled.softmax(1)
    totals = probabilities.cumsum(1)
    kept = (totals - probabilities < top_p) & (probabilities > min_p * probabilities[:, :1])
    last = kept[:, 1:].sum(1, keepdim=True)
    ranks = torch.searchsorted(totals, uniform[:, None] * totals.gather(1, last), right=True)
    return tokens.gather(1, ranks.minimum(last))[:, 0]


def _draw_unsorted(logits: torch.Tensor, controls: Controls) -> torch.Tensor:
    """Race exponential variates, as torch.multinomial does after it has checked its input."""
    probabilities = (logits.float() / _column(controls.temperature)).softmax(1)
    if _may_differ(controls.min_p, 0):
        least = _column(controls.min_p) * probabilities.amax(1, keepdim=True)
        probabilities.masked_fill_(probabilities < least, 0)
    return probabilities.div_(torch.empty_like(probabilities).exponential_()).argmax(1)


def _may_differ(setting: float | torch.Tensor, value: float) -> bool:
    """Reading a tensor would wait for the GPU, which no CUDA graph can hold."""
    return isinstance(setting, torch.Tensor) or setting != value


def _column(setting: float | torch.Tensor) -> float | torch.Tensor:
    return setting[:, None] if isinstance(setting, torch.Tensor) else setting
