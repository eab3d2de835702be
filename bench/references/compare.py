"""Comparisons of a result with its reference. Each raises WrongResultError, and says where."""

from dataclasses import dataclass

import numpy as np
import torch

from bench.workload import WrongResultError

# A float32 sum may be off by this share of its terms' magnitudes: 16 roundings. That is a proof
# for up to 17 terms. Longer sums of terms with random signs stay far inside it in any order, while
# the bound that holds for all data would let any answer pass for a row of 2^24.
SUM_ERROR = 16 * 2.0**-24


@dataclass(frozen=True)
class Sums:
    """Sums in float64, and the sums of their terms' magnitudes."""

    totals: torch.Tensor
    magnitudes: torch.Tensor

    def check(self, found: torch.Tensor) -> None:
        _require_shape("sums", found, self.totals)
        last_rounding = torch.finfo(found.dtype).eps / 2 * self.totals.abs()
        close = (found - self.totals).abs_() <= last_rounding.add_(self.magnitudes, alpha=SUM_ERROR)
        _require_none("sums", ~close, found, self.totals)


def require_equal(what: str, found: torch.Tensor, expected: torch.Tensor) -> None:
    _require_shape(what, found, expected)
    _require_none(what, found != expected, found, expected)


def require_close(
    what: str, found: torch.Tensor, expected: torch.Tensor, share: float, slack: float
) -> None:
    """Require each difference to be at most this share of its reference, plus `slack`."""
    _require_shape(what, found, expected)
    close = (found - expected).abs_() <= expected.abs().mul_(share).add_(slack)
    _require_none(what, ~close, found, expected)


def require_near(what: str, found: torch.Tensor, expected: torch.Tensor, share: float) -> None:
    """Require the difference's norm to be at most this share of the reference's."""
    _require_shape(what, found, expected)
    error = float(
        torch.dist(found.to(expected.dtype), expected) / torch.linalg.vector_norm(expected)
    )
    if not error <= share:
        raise WrongResultError(f"{what} is off by {error:.2g} of its norm, over {share:g}")


def require_each(what: str, right: torch.Tensor, found: torch.Tensor, rule: str) -> None:
    """For a vector whose elements have more than one right value."""
    _require_shape(what, found, right)
    if wrong := (~right).nonzero().flatten().tolist():
        raise WrongResultError(
            f"{what}[{wrong[0]}] is {found[wrong[0]].item()}, which is not {rule}; "
            f"{len(wrong)} of {len(right)} are wrong"
        )


def _require_shape(what: str, found: torch.Tensor, expected: torch.Tensor) -> None:
    if found.shape != expected.shape:
        raise WrongResultError(f"{what}: shape {list(found.shape)}, not {list(expected.shape)}")


def _require_none(
    what: str, wrong: torch.Tensor, found: torch.Tensor, expected: torch.Tensor
) -> None:
    if wrong.any():
        first = tuple(map(int, np.unravel_index(int(wrong.byte().argmax()), wrong.shape)))
        raise WrongResultError(
            f"{what}{list(first)} is {found[first].item()}, not {expected[first].item()}; "
            f"{int(wrong.sum())} of {wrong.numel()} differ"
        )
