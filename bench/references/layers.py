"""A layer kernel's results, from PyTorch's formula for it applied to float32 inputs."""

from collections.abc import Callable, Iterator, Sequence

import torch

from bench.references.compare import require_close, require_equal, require_near
from bench.timing import Inputs

Results = torch.Tensor | Sequence[torch.Tensor]
Formula = Callable[..., Results]

BF16_ROUNDING = 2.0**-8  # a cache gets keys that were rounded already
FLOAT32_SLACK = 1e-5  # for terms near 1 that cancel, as a rotation's do
PEER_ROUNDINGS = 3  # eager PyTorch rounds to bfloat16 after every step


class Expected:
    def __init__(self, formula: Formula, inputs: Inputs) -> None:
        widened = (x.float() if x.is_floating_point() else x for x in inputs)
        self.results = _listed(formula(*widened))

    def check_exactly(self, results: Results) -> None:
        for what, found, expected, _ in self._beside(results):
            require_equal(what, found, expected)

    def check_each_element(self, results: Results) -> None:
        for what, found, expected, stored in self._beside(results):
            rounding = stored.eps / 2
            slack = rounding * stored.smallest_normal + FLOAT32_SLACK
            require_close(what, found, expected, rounding + BF16_ROUNDING, slack)

    def check_roughly(self, results: Results) -> None:
        for what, found, expected, stored in self._beside(results):
            require_near(what, found, expected, stored.eps / 2 + PEER_ROUNDINGS * BF16_ROUNDING)

    def _beside(
        self, results: Results
    ) -> Iterator[tuple[str, torch.Tensor, torch.Tensor, torch.finfo]]:
        for i, (found, expected) in enumerate(zip(_listed(results), self.results, strict=True)):
            yield f"result {i}", found.float(), expected, torch.finfo(found.dtype)


def cached_rows(cache: torch.Tensor, slots: torch.Tensor | slice) -> torch.Tensor:
    return cache.view(torch.uint8).flatten(0, 1)[slots].view(cache.dtype)


def _listed(results: Results) -> Sequence[torch.Tensor]:
    return [results] if isinstance(results, torch.Tensor) else results
