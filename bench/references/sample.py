"""Sampling by a stable sort in float64, for logits under +inf.

A cut that is close to top_p or min_p may fall either way, and where it falls moves every running
probability. So a token is right if it is the draw under any one of the cuts that are allowed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from bench.references.compare import require_close, require_each, require_equal

TOLERANCE = 1e-5  # of a cumulative probability
LOGPROB_TOLERANCE = 1e-4


class Controls(NamedTuple):
    """rowfold.sample's settings, each a number or a tensor with one value for each row."""

    temperature: float | torch.Tensor = 1.0
    top_k: int | torch.Tensor = 0
    top_p: float | torch.Tensor = 1.0
    min_p: float | torch.Tensor = 0.0


class Edits(NamedTuple):
    """rowfold.sample's edits, with no padding, and with no token twice among a row's biases."""

    allowed: torch.Tensor
    bias_tokens: torch.Tensor
    bias_values: torch.Tensor
    history: torch.Tensor
    prompt_lengths: torch.Tensor
    repetition_penalty: torch.Tensor
    frequency_penalty: torch.Tensor
    presence_penalty: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        """This never waits for the GPU, so it also serves the peer."""
        history, places = (
            self.history.long(),
            torch.arange(self.history.shape[1], device=logits.device),
        )
        edited = logits.float().scatter_add(1, self.bias_tokens.long(), self.bias_values)
        is_generated = (places >= self.prompt_lengths[:, None]).float()
        counts = torch.zeros_like(edited).scatter_add_(1, history, is_generated).gather(1, history)
        seen, repetition = edited.gather(1, history), self.repetition_penalty[:, None]
        seen = (seen / repetition).where(seen > 0, seen * repetition)
        seen = (
            seen
            - self.frequency_penalty[:, None] * counts
            - self.presence_penalty[:, None] * (counts > 0)
        )
        bits = (
            self.allowed[..., None] >> torch.arange(32, device=logits.device, dtype=torch.int32) & 1
        )
        return edited.scatter_(1, history, seen).masked_fill_(
            bits.flatten(1)[:, : logits.shape[1]] == 0, -torch.inf
        )


class Ranking(NamedTuple):
    """Each is [rows, length], with the best token first."""

    tokens: torch.Tensor
    weights: torch.Tensor  # relative to the best, and zero beyond top_k
    totals: torch.Tensor  # the running sums of the weights


@dataclass(frozen=True)
class Problem:
    logits: torch.Tensor
    uniform: torch.Tensor
    controls: Controls

    @cached_property
    def ranking(self) -> Ranking:
        temperature, top_k = map(self._column, (self.controls.temperature, self.controls.top_k))
        greedy = temperature == 0
        top_k = top_k.where(top_k > 0, torch.inf).masked_fill(greedy, 1)
        values, tokens = self.logits.float().sort(descending=True, stable=True)
        weights = values.double().sub_(values[:, :1]).div_(temperature.masked_fill(greedy, 1))
        weights.exp_().masked_fill_(self._ranks >= top_k, 0)
        return Ranking(tokens, weights, weights.cumsum(1))

    def last_kept(self, slack: float) -> torch.Tensor:
        """Return the rank of each row's last token, were the filters looser by `slack`."""
        _, weights, totals = self.ranking
        top_p, min_p = map(self._column, (self.controls.top_p, self.controls.min_p))
        reach = (top_p + slack).where(top_p < 1, torch.inf) * totals[:, -1:]
        least = (min_p - slack).where(min_p > 0, 0)
        followers = weights[:, 1:]
        return ((totals[:, :-1] < reach) & (followers >= least) & (followers > 0)).sum(1, True)

    def check_kept(self, found: torch.Tensor, slack: float) -> None:
        """Check a token that was drawn in some other way."""
        kept = self._ranks <= self.last_kept(slack)
        right = (kept & (self.ranking.tokens == found[:, None])).any(1)
        require_each("tokens", right, found, "among those kept")

    def check_draw(self, found: torch.Tensor) -> None:
        """Column r of each array below is about the cut that keeps the ranks up to r."""
        tokens, weights, totals = self.ranking
        allowed = self._ranks >= self.last_kept(-TOLERANCE)
        allowed &= self._ranks <= self.last_kept(TOLERANCE)
        before = (weights * (tokens < found[:, None])).cumsum_(1)
        own = (weights * (tokens == found[:, None])).cumsum_(1)
        into_own = (self._column(self.uniform) * totals).sub_(before)
        error = TOLERANCE * totals
        drawn = (own > 0) & (into_own >= -error) & (into_own <= own + error)
        require_each("tokens", (allowed & drawn).any(1), found, "the draw")

    def check_logprobs(self, tokens: torch.Tensor, found: torch.Tensor) -> None:
        expected = self.logits.double().log_softmax(1).gather(1, tokens[:, None].long())[:, 0]
        close = (found - expected).abs() <= LOGPROB_TOLERANCE
        require_each("logprobs", close, found, "the log-softmax at the token")

    @cached_property
    def _ranks(self) -> torch.Tensor:
        return torch.arange(self.logits.shape[1], device=self.logits.device)

    def _column(self, setting: float | torch.Tensor) -> torch.Tensor:
        rounded = torch.as_tensor(setting, dtype=torch.float32, device=self.logits.device)
        return rounded.double().expand(len(self.logits))[:, None]


def check_ranked(
    logits: torch.Tensor, tokens: torch.Tensor, found: tuple[torch.Tensor, ...]
) -> None:
    """Check rowfold.logprobs' four results, for rows whose best tokens do not tie."""
    every = logits.double().log_softmax(1)
    own, best = every.gather(1, tokens[:, None].long()), every.topk(found[2].shape[1])
    require_close("logprobs", found[0], own[:, 0], 0, LOGPROB_TOLERANCE)
    is_right = (found[1] > (every > own).sum(1)) & (found[1] <= (every >= own).sum(1))
    require_each("ranks", is_right, found[1], "the token's rank")
    require_close("top_logprobs", found[2], best.values, 0, LOGPROB_TOLERANCE)
    require_equal("top_tokens", found[3].long(), best.indices)
