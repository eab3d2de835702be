"""What a stable sort of rows, or of segments between offsets, must give."""

from functools import cached_property

import torch

from bench.references.compare import require_equal


class Problem:
    """The offsets, if there are any, cover all of x."""

    def __init__(self, x: torch.Tensor, offsets: torch.Tensor | None = None) -> None:
        self.x, self.offsets = x, offsets

    @cached_property
    def cuts(self) -> torch.Tensor:
        if self.offsets is not None:
            return self.offsets
        rows, length = self.x.shape
        return torch.arange(rows + 1, dtype=torch.int32, device=self.x.device) * length

    def starts(self) -> torch.Tensor:
        """For each element, where its segment starts."""
        return self.cuts[:-1].repeat_interleave(self.cuts.diff())

    @cached_property
    def expected(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.offsets is None:
            values, indices = self.x.sort(stable=True)
            return values, indices.int()
        starts, by_value = self.starts(), self.x.argsort(stable=True)
        order = by_value[starts[by_value].argsort(stable=True)]
        return self.x[order], order.int() - starts

    def check(self, found: tuple[torch.Tensor, torch.Tensor]) -> None:
        require_equal("values", found[0], self.expected[0])
        require_equal("indices", found[1], self.expected[1])
