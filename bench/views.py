"""Random matrices of any type and layout, and how PyTorch can be made to compute on them."""

import math
import random
from dataclasses import dataclass

import torch

from bench import data

TYPES = list(data.TYPE_NAMES)
LAYOUTS = ("dense", "dense", "shifted", "padded", "transposed")
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def log_uniform(chance: random.Random, least: int, most: int) -> int:
    return min(int(math.exp(chance.uniform(math.log(least), math.log(most + 1)))), most)


@dataclass(frozen=True)
class Matrix:
    """A view of flat memory, which the benchmark can copy without losing the layout."""

    rows: int
    columns: int
    dtype: torch.dtype
    layout: str = "dense"

    def __str__(self) -> str:
        layout = "" if self.layout == "dense" else f" {self.layout}"
        return f"{self.rows}x{self.columns} {data.TYPE_NAMES[self.dtype]}{layout}"

    def memory(self, generator: torch.Generator) -> torch.Tensor:
        """Unsigned integers stay in the signed range, where both types rank and add alike."""
        count = self.rows * (self.columns + 3 * (self.layout == "padded")) + 1
        if self.dtype.is_floating_point:
            return data.normal((count,), generator).to(self.dtype)
        memory = torch.empty(count, dtype=torch.int64, device=generator.device)
        signed = SIGNED.get(self.dtype, self.dtype)
        limits = torch.iinfo(signed)
        memory.random_(limits.min * self.dtype.is_signed, limits.max, generator=generator)
        return memory.to(signed).view(self.dtype)

    def view(self, memory: torch.Tensor) -> torch.Tensor:
        strides = {"padded": (self.columns + 3, 1), "transposed": (1, self.rows)}
        return memory.as_strided(
            (self.rows, self.columns),
            strides.get(self.layout, (self.columns, 1)),
            int(self.layout == "shifted"),
        )


def for_torch(x: torch.Tensor) -> torch.Tensor:
    """PyTorch computes on neither fp8, which must be widened, nor the wider unsigned types."""
    if x.dtype.is_floating_point and x.element_size() == 1:
        return x.bfloat16()
    return x.view(SIGNED.get(x.dtype, x.dtype))
