"""Element types, and seeded data of the kinds that break selection."""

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


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def limits(dtype):
    """The lowest and highest values, infinite where the type allows."""
    if dtype in INTEGERS:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-448, 448) if dtype == ml_dtypes.float8_e4m3fn else (-np.inf, np.inf)


def random_bits(rng, size, dtype):
    return rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)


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
