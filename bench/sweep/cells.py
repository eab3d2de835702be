"""The cells of the sweep: a grid, and seeded random shapes for what lies between its lines."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from bench.data import TYPES_BY_NAME
from bench.sweep.results import LENGTH_OVER_K, MIB, Cell
from bench.views import log_uniform

# Powers of two, multiples of a vector's width, and odd lengths, whose rows are misaligned.
LENGTHS = (8, 25, 64, 160, 384, 1000, 4096, 12345, 50257, 151936, 1 << 20, 2_500_000, 1 << 24)
KS = (1, 6, 32, 200, 2000, 30000)  # each length also has its greatest k
INPUT_BYTES = (32 * MIB, 256 * MIB)  # as many rows as fit
FINE_TYPES, COARSE_TYPES = ("f32", "bf16"), ("i8", "f64")

RANDOM_CELLS = 200
RANDOM_BYTES = (32 * MIB, 512 * MIB)


def grid() -> list[Cell]:
    fine = (cell for name in FINE_TYPES for cell in _grid_of(name, LENGTHS, KS))
    coarse = (cell for name in COARSE_TYPES for cell in _grid_of(name, LENGTHS[::2], KS[::2]))
    return [*fine, *coarse]


def random_cells(count: int = RANDOM_CELLS) -> list[Cell]:
    return [_random_cell(random.Random(f"sweep {seed}")) for seed in range(count)]


def _grid_of(type_name: str, lengths: Sequence[int], ks: Sequence[int]) -> Iterator[Cell]:
    for axis, input_bytes, length in itertools.product((-1, 0), INPUT_BYTES, lengths):
        rows = input_bytes // TYPES_BY_NAME[type_name].itemsize // length
        if rows < (2 if axis == 0 else 1):  # a lone column is not strided
            continue
        shape, most = (length, rows) if axis == 0 else (rows, length), length // LENGTH_OVER_K
        yield from (Cell(shape, k, type_name, axis) for k in (*(k for k in ks if k < most), most))


def _random_cell(chance: random.Random) -> Cell:
    """Sizes are log-uniform, and the last, the first and a middle axis are equally likely."""
    least, most = (size // TYPES_BY_NAME["f32"].itemsize for size in RANDOM_BYTES)
    while True:  # rounding to whole rows can leave the range
        axis = chance.choice((-1, 0, 1))
        length = log_uniform(chance, LENGTHS[0], LENGTHS[-1])
        rows = log_uniform(chance, least, most) // length
        if axis == 1:
            outer = log_uniform(chance, 2, max(rows // 2, 2))
            inner = rows // outer
            shape: tuple[int, ...] = (outer, length, inner)
        else:
            shape = (length, rows) if axis == 0 else (rows, length)
        if least <= math.prod(shape) <= most and shape[-1] > 1:
            return Cell(shape, log_uniform(chance, 1, length // LENGTH_OVER_K), "f32", axis)
