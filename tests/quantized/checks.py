"""Seeded quantised weights, their exact elements, and the bounds on products with them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import torch

import rowfold
from tests.gemm.checks import BF16, E4M3, F16, F32, F64, product
from tests.support.backends import guarded
from tests.support.bounds import Near, rounded, working_type
from tests.support.checks import assert_within, describe, run

FORMATS = ["int4", "int8", "fp8"]
SCALE_TYPES = [F16, BF16, F32]

#: This stands for all of a weight's rows or columns, whatever its size.
ALL = 2**20
TUNED_BLOCKS = [(rows, columns) for rows in (1, 128, ALL) for columns in (32, 64, 128, ALL)]


class Kind(NamedTuple):
    format: str
    block: tuple[int, int]
    scale_type: np.dtype = F32
    has_zeros: bool = False

    def __str__(self):
        block = "x".join("all" if size == ALL else str(size) for size in self.block)
        return f"{self.format}-{block}-{self.scale_type}{'-zeros' * self.has_zeros}"


#: These are the kinds that checkpoints mostly have. A GPU compiles a kernel for each.
KINDS = [
    Kind("int4", (1, 128), F16, has_zeros=True),
    Kind("int4", (1, 32), BF16),
    Kind("int8", (1, ALL), BF16),
    Kind("fp8", (128, 128)),
]


def spread(blocks, block, shape):
    """Gives each element of a weight its block's entry."""
    rows, columns = (np.arange(size) // step for size, step in zip(shape[-2:], block, strict=True))
    return blocks[..., rows[:, None], columns]


class Weight(NamedTuple):
    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray | None
    format: str
    block: tuple[int, int]

    def packed(self, place=lambda array: array):
        zeros = None if self.zeros is None else place(self.zeros)
        return rowfold.Quantized(
            place(self.codes), place(self.scales), zeros, format=self.format, block=self.block
        )

    def exact(self):
        """The elements in float64, which holds them without rounding."""
        steps = self.codes.astype(F64)
        if self.format == "int4":
            steps -= 8 if self.zeros is None else spread(self.zeros, self.block, steps.shape)
        return steps * spread(self.scales.astype(F64), self.block, steps.shape)


def make(kind, *shape, size=1.0, whole=False):
    """Every code occurs, and the greatest elements are near `size`.

    If `whole`, the elements are instead whole numbers that any 16-bit type holds, so that sums are
    exact and one wrong term shows."""
    rng = np.random.default_rng(sum(shape))
    block = tuple(
        max(length, 1) if step == ALL else step
        for length, step in zip(shape[-2:], kind.block, strict=True)
    )
    blocks = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    if kind.format == "int4":
        codes, most = rng.integers(0, 16, shape, np.uint8), 8
    elif kind.format == "int8":
        codes, most = rng.integers(-128, 128, shape, np.int8), 128
    elif whole:
        codes = rng.integers(-16, 17, shape).astype(E4M3)
    else:
        bits = rng.integers(0, 127, shape, np.uint8) + 128 * rng.integers(0, 2, shape, np.uint8)
        codes, most = bits.view(E4M3), 448
    signs = rng.choice([-1, 1], blocks)
    if whole:
        scales = signs * 2 ** rng.integers(0, 3, blocks)
    else:
        scales = signs * rng.uniform(0.25, 1, blocks) * size / most
    zeros = rng.integers(0, 16, blocks, np.uint8) if kind.has_zeros else None
    return Weight(codes, scales.astype(kind.scale_type), zeros, kind.format, block)


def tensor_of(array, device="cpu"):
    bits = torch.from_numpy(array.copy().view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name)).to(device)


def array_of(value):
    """A tensor or an array of any library, as a NumPy array of the same type."""
    if not torch.is_tensor(value):
        return value.get() if hasattr(value, "get") else value
    bits = value.cpu().view(getattr(torch, f"int{8 * value.itemsize}"))
    return bits.numpy().view(str(value.dtype).removeprefix("torch."))


def sums_of(backend, x, elements, bias, dtype):
    """x @ elements.T + bias, and how far from it the back end may stray."""
    elements = elements.astype(working_type(x.dtype, dtype))
    sums = product(x, elements, bias, dtype)
    if backend.device == "cpu" or x.itemsize != 2:
        return sums
    facts, elements = ml_dtypes.finfo(x.dtype), elements.astype(F64)
    half_unit = np.maximum(float(facts.eps) * abs(elements), float(facts.smallest_subnormal)) / 2
    lost = np.where(rounded(elements, x.dtype) == elements, 0, half_unit)
    return Near(sums.values, sums.slack + abs(x.astype(F64)) @ lost.T)


def check_linear(backend, x, weight, bias=None, *, dtype=None, out=None):
    if out is None:
        out = guarded((*x.shape[:-1], len(weight.codes)), dtype or x.dtype)
    packed = weight.packed()
    run(backend, rowfold.linear, x, packed, bias, out=out)
    expected = sums_of(backend, x, weight.exact(), bias, out.dtype).stored_as(out.dtype)
    assert_within(out, expected, f"linear({describe(x, packed, bias, out=out)})")
    return out
