"""Max, argmax and sum of rows or segments, for finite inputs."""

from dataclasses import dataclass
from functools import cached_property

import torch

from bench.references import aggregate
from bench.references.compare import Sums, require_equal


@dataclass(frozen=True)
class Problem:
    """A matrix to fold along an axis, or a flat x to fold in segments, none of them empty."""

    x: torch.Tensor
    axis: int = -1
    offsets: torch.Tensor | None = None

    @cached_property
    def maxima(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Each segment's greatest value, and where in the segment it first occurs."""
        if self.offsets is None:
            return self.x.amax(self.axis), self.x.argmax(self.axis)
        values, positions = aggregate.Problem(self.offsets, None, self.x[:, None]).maxima
        return values[:, 0], positions[:, 0] - self.offsets[:-1]

    @cached_property
    def sums(self) -> Sums:
        if self.offsets is None:
            x = self.x.to(torch.float64, copy=True)
            return Sums(x.sum(self.axis), x.abs_().sum(self.axis))
        sums = aggregate.Problem(self.offsets, None, self.x[:, None]).sums
        return Sums(sums.totals[:, 0], sums.magnitudes[:, 0])

    def check(self, op: str, found: torch.Tensor) -> None:
        if op == "sum":
            self.sums.check(found)
        elif op == "max":
            require_equal("maxima", found, self.maxima[0])
        else:
            require_equal("indices", found, self.maxima[1])
