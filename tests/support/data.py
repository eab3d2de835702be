"""Element types, and seeded data of the kinds that break selections and folds."""

import itertools

import ml_dtypes
import numpy as np

FLOATS = [
    np.dtype(kind)
    for kind in (
        np.float32,
        ml_dtypes.bfloat16,
        np.float16,
        np.float64,
        ml_dtypes.float8_e4m3fn,
        ml_dtypes.float8_e5m2,
    )
]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = FLOATS + INTEGERS
NARROW_FLOATS = [dtype for dtype in FLOATS if dtype.itemsize <= 2]
E4M3, E5M2, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16

KINDS = [
    "normal",
    "bits",
    "equal",
    "few",
    "ascending",
    "descending",
    "narrow",
    "extremes",
    "blocks",
]

#: Of a matrix of at least 64 x 1280.
VIEWS = {
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[::2, 1::3],
    "reversed": lambda a: a[::-1, ::-1],
    "repeated rows": lambda a: np.broadcast_to(a[:1], a.shape),
    "repeated columns": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "eight dimensions": lambda a: (
        a[:64, :1280].copy().reshape(2, 2, 2, 2, 2, 2, 2, 640).transpose(6, 1, 0, 3, 2, 5, 4, 7)
    ),
}


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def limits(dtype):
    """The lowest and highest values, infinite where the type allows."""
    if dtype in INTEGERS:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-448, 448) if dtype == ml_dtypes.float8_e4m3fn else (-np.inf, np.inf)


def random_bits(rng, size, dtype):
    return rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)


def every_pattern(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def hard_to_round(dtype, wide):
    """At, just under and just over the midpoint of every two neighbours, and past the greatest."""
    with np.errstate(invalid="ignore"):
        steps = every_pattern(dtype).astype(np.float64)
    steps = np.unique(abs(steps[np.isfinite(steps)]))
    middles = (steps + np.diff(steps, append=2 * steps[-1] - steps[-2]) / 2).astype(wide)
    x = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    return np.concatenate([x, -x, np.array([np.inf, -np.inf, np.nan, np.finfo(wide).max], wide)])


def make(kind, shape, dtype, rng):
    dtype, size = np.dtype(dtype), int(np.prod(shape))
    if kind == "normal":
        flat = rng.standard_normal(size)
        flat = (flat if dtype in FLOATS else (flat * 30).astype(np.int64)).astype(dtype)
    elif kind == "bits":
        flat = random_bits(rng, size, dtype)
    elif kind in ("equal", "few"):
        flat = rng.choice(random_bits(rng, 1 if kind == "equal" else 5, dtype), size)
    elif kind in ("ascending", "descending"):
        flat = make("normal", size, dtype, rng)
        flat = flat[np.argsort(flat.astype(np.float64))][:: 1 if kind == "ascending" else -1]
    elif kind == "narrow":
        steps = rng.integers(0, 7, size).astype(f"u{dtype.itemsize}")
        flat = (bits_of(np.ones(1, dtype)) + steps).view(dtype)
    elif kind == "blocks":
        flat = make("normal", size // 300 + 1, dtype, rng).repeat(300)[:size]
    else:
        special = [*limits(dtype), 0, *([-0.0, np.nan, -np.nan] if dtype in FLOATS else [1])]
        chances = rng.dirichlet(np.full(len(special), 0.3))
        flat = make("normal", size, dtype, rng)
        is_special = rng.random(size) < rng.choice([0.01, 0.5, 0.99])
        flat[is_special] = rng.choice(np.array(special, dtype), is_special.sum(), p=chances)
    return flat.reshape(shape).copy()


def shapes_that_broadcast(shape):
    """Each dimension is kept or is 1, and leading ones may be missing."""
    tails = [shape[first:] for first in range(len(shape) + 1)]
    return [each for tail in tails for each in itertools.product(*({1, size} for size in tail))]


def floats(*values):
    return np.array(values, np.float32)


def foldable(op, shape, dtype, rng, length=1):
    """Data in which one lost or repeated element of about `length` is likely to change the fold.

    A stray zero shows too: a maximum is of negative numbers, and a minimum of positive ones."""
    dtype = np.dtype(dtype)
    if op in ("and", "or"):
        unsigned = np.dtype(f"u{dtype.itemsize}")
        bits = unsigned.type(1) << rng.integers(0, 8 * dtype.itemsize, shape, unsigned)
        bits *= rng.random(shape) * length < 4 * dtype.itemsize
        return (~bits if op == "and" else bits).view(dtype)
    if dtype in INTEGERS and op not in ("max", "min"):
        return make("bits", shape, dtype, rng)
    if op in ("sum", "mean"):  # whole numbers, whose sums are exact in any order
        return (rng.integers(1, 4, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    magnitudes = 1 + 99 * rng.random(shape) ** 0.25
    return (-magnitudes if op == "max" and dtype.kind != "u" else magnitudes).astype(dtype)


def spoiler(op, dtype):
    """An element that would spoil a fold of `foldable` data."""
    if dtype in FLOATS:
        return np.nan
    return 0 if op == "and" else limits(dtype)[op != "min"]


def surrounded(array, filler, lead=1, trail=16):
    """An equal view, with `lead` fillers before each row and `trail` after it."""
    length = array.shape[-1]
    memory = np.full((*array.shape[:-1], lead + length + trail), filler, array.dtype)
    memory[..., lead : lead + length] = array
    return memory[..., lead : lead + length]


def power_law_offsets(rng, segments, giants, start=0):
    """Mostly short segments, some giants of the given lengths, and runs of empty ones: at both
    ends, and beside the first giant."""
    lengths = np.minimum(rng.random(segments) ** (-1 / 1.2), 2000).astype(np.int64)
    lengths[rng.random(segments) < 0.1] = 0
    middle, run = segments // 2, segments // 8
    lengths[:3] = lengths[-3:] = lengths[middle : middle + run] = 0
    places = [middle + run, *rng.choice(np.arange(3, middle), len(giants) - 1, replace=False)]
    lengths[places] = giants
    return np.cumsum([start, *lengths])


def raw(array):
    """A view whose elements, of any size, are copied and compared as bytes."""
    return array.view(f"V{array.itemsize}")
