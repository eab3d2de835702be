"""The inputs. A fill takes a shape and a seeded generator, and returns float32 on its device."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

Shape = tuple[int, ...]
Fill = Callable[[Shape, torch.Generator], torch.Tensor]


def normal(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)


def uniform(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(shape, generator=generator, device=generator.device)


def all_equal(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return torch.ones(shape, device=generator.device)


def eight_distinct(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return (8 * uniform(shape, generator)).floor()


def ascending(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return normal(shape, generator).sort().values


def descending(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return normal(shape, generator).sort(descending=True).values


def narrow_range(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    """The keys share their leading 19 bits, so the first radix digits tell nothing."""
    return 1 + uniform(shape, generator) / 1024


def mostly_masked(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    return normal(shape, generator).masked_fill(uniform(shape, generator) < 0.99, -torch.inf)


def defeat_the_sample(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    """Put a few huge values where a sample of the row would read.

    The threshold estimated from that sample is so high that fewer than k keys pass it.
    """
    huge_values = 256
    x = normal(shape, generator)
    x[..., :: shape[-1] // huge_values] += 1000
    return x


def saved(path: Path) -> Fill:
    """Return a fill that repeats or cuts a saved array's elements to fit the shape."""

    def fill(shape: Shape, generator: torch.Generator) -> torch.Tensor:
        return torch.from_numpy(np.resize(np.load(path), shape)).to(generator.device, torch.float32)

    return fill


def power_law_offsets(
    total: int, segments: int, generator: torch.Generator, cap: int = 1 << 20
) -> torch.Tensor:
    """Cut about `total` elements into segments whose lengths follow a power law."""
    weights = (1 - uniform((segments,), generator).double()) ** (-1 / 1.5)
    lengths = (weights * (total / weights.sum())).round().clamp(max=cap).long()
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()


def uniform_lengths(rows: int, least: int, most: int, generator: torch.Generator) -> torch.Tensor:
    return torch.randint(
        least, most + 1, (rows,), generator=generator, device=generator.device
    ).int()
