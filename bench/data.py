"""The inputs. A fill takes a shape and a seeded generator, and returns float32 on its device."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

Shape = tuple[int, ...]
Fill = Callable[[Shape, torch.Generator], torch.Tensor]

TYPE_NAMES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
}
TYPES_BY_NAME = {name: dtype for dtype, name in TYPE_NAMES.items()}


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


def sampled_positions(length: int, threads: int, draws: int) -> torch.Tensor:
    """Return where a block samples a row, as best_of_draws in engines/select/gpu/guess.cuh does."""
    golden, word = 0x9E3779B9, 1 << 32
    runs = torch.arange(threads // 4)[:, None]
    share, stretch = (word - 1) // len(runs), length // 4 // draws
    draw = torch.arange(draws)
    phase = (runs * share + runs * golden % word * share // word + draw * golden) % word
    return (4 * (draw * stretch + phase * stretch // word)[..., None] + torch.arange(4)).flatten()


def defeat_the_sample(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    """Put only the worst values where any likely launch shape samples, so that too many survive."""
    x = normal(shape, generator)
    for threads, draws in itertools.product((256, 512, 1024), (1, 2, 4, 8, 16)):
        x[..., sampled_positions(shape[-1], threads, draws)] = -1000
    return x


def saved(path: Path) -> Fill:
    """Return a fill that repeats or cuts a saved array's elements to fit the shape."""

    def fill(shape: Shape, generator: torch.Generator) -> torch.Tensor:
        return torch.from_numpy(np.resize(np.load(path), shape)).to(generator.device, torch.float32)

    return fill


def model_logits(path: Path | None) -> tuple[Shape, Fill, str | None]:
    """Return the shape of saved logits and their fill; or stand-ins, and why to skip the row."""
    if path and path.is_file():
        return np.load(path, mmap_mode="r").shape, saved(path), None
    return (256, 50257), normal, "needs --logits, a file from python -m bench.logits"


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


def uniform_indices(count: int, limit: int, generator: torch.Generator) -> torch.Tensor:
    device = generator.device
    return torch.randint(limit, (count,), generator=generator, device=device, dtype=torch.int32)


def shuffled_indices(count: int, generator: torch.Generator) -> torch.Tensor:
    return torch.randperm(count, generator=generator, device=generator.device).int()


def sparse_bitmaps(rows: int, words: int, generator: torch.Generator) -> torch.Tensor:
    """Set about one int32 bit in `rows`. The OR of denser rows would hide any that was skipped."""
    bitmaps = torch.full((rows, words), -1, dtype=torch.int32, device=generator.device)
    for _ in range((rows - 1).bit_length()):
        bitmaps &= torch.empty_like(bitmaps).random_(-(1 << 31), 1 << 31, generator=generator)
    return bitmaps
