"""Medians and quantiles as PyTorch and NumPy offer them, and which of them apply to a problem."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from bench.references.compare import require_close, require_equal
from bench.workload import Call, Contender

LONGEST_FOR_TORCH_QUANTILE = 1 << 24


def peers(x: torch.Tensor, q: Sequence[float], expected: torch.Tensor) -> dict[str, Contender]:
    """A peer need only come near, since PyTorch's ranks are float32."""

    def call(run: Callable[[torch.Tensor], torch.Tensor], capturable: bool = True) -> Call:
        def check(found: torch.Tensor) -> None:
            require_close("quantiles", found.reshape(expected.shape), expected, 0, 1e-3)

        return Call(run, check, capturable)

    def lower_median(run: Callable[[torch.Tensor], torch.Tensor], capturable: bool = True) -> Call:
        lower = x.sort().values[:, middle - 1]
        return Call(run, lambda found: require_equal("medians", found, lower), capturable)

    found: dict[str, Contender] = {}
    middle = (x.shape[-1] + 1) // 2
    if [*q] == [0.5]:
        found["torch.median"] = partial(lower_median, lambda x: x.median(-1).values)
        found["torch.kthvalue"] = partial(lower_median, lambda x: x.kthvalue(middle).values)
    if [*q] == [0.5] and len(x) == 1:  # without a dimension, a GPU sorts
        found["torch.flat-median"] = partial(lower_median, lambda x: x.median()[None], False)
    if x.dtype == torch.bfloat16:  # which the rest lack
        return found
    if x.shape[-1] <= LONGEST_FOR_TORCH_QUANTILE:
        numbers = x.new_tensor(q)
        found["torch.quantile"] = partial(call, lambda x: x.quantile(numbers, -1), False)
    if not x.is_cuda:
        function = np.median if [*q] == [0.5] else partial(np.quantile, q=q)
        found["numpy"] = partial(call, lambda x: torch.from_numpy(function(x.numpy(), axis=-1)))
    return found
