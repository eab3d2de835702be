"""Products of standard normal matrices, in float64 on the inputs' device."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from bench.references.compare import require_close, require_each

# What a sum may be off by before its last rounding, as a share of sqrt(K), its typical size. A
# missing slice of 64 terms is about 8: at K = 9728, five times the loosest of these.
FLOAT32_ERROR = 2.0**-14  # TF32 does not pass
TENSOR_CORE_ERROR = 2.0**-12  # their float32 sums are truncated, not rounded
SPLIT_ERROR = 2.0**-6  # cuBLAS may round the partial sums of a split K to bfloat16


@dataclass(frozen=True)
class Product:
    sums: torch.Tensor
    depth: int  # K

    @staticmethod
    def of(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> "Product":
        """Join the rows of each x @ weight.T. The weights must have one shape."""
        blocks, depth = [], 0
        for x, weight in pairs:
            blocks.append(x.double() @ weight.double().T)
            depth = x.shape[1]
        return Product(torch.cat(blocks), depth)

    def check(self, found: torch.Tensor, error: float) -> None:
        require_close("product", found, self.sums, *self._tolerance(found.dtype, error))

    def check_greatest(self, values: torch.Tensor, indices: torch.Tensor, error: float) -> None:
        """Any column may win whose sum the allowed errors could bring level with the greatest."""
        share, slack = self._tolerance(values.dtype, error)
        greatest = self.sums.amax(1)
        require_close("values", values, greatest, share, slack)
        columns = indices.long().clamp(0, self.sums.shape[1] - 1)
        shortfall = greatest - self.sums.gather(1, columns[:, None])[:, 0]
        right = (columns == indices) & (shortfall <= 2 * (share * greatest.abs() + slack))
        require_each("indices", right, indices, "the column of the greatest sum")

    def _tolerance(self, stored: torch.dtype, error: float) -> tuple[float, float]:
        return torch.finfo(stored).eps / 2, error * math.sqrt(self.depth)
