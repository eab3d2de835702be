"""Runs quantile on a back end, into a guarded output, and compares it with the reference."""

import numpy as np

import rowfold
from tests.quantile.reference import reference, result_type
from tests.support.backends import OLDER_GPUS, UNFORCED, assert_untouched_around, forced, guarded
from tests.support.data import FLOATS, bits_of

DECILES = [i / 10 for i in range(1, 10)]

#: The small lists overflow, and the narrow margin makes most guesses miss.
QUANTILE_BACKENDS = [
    *UNFORCED,
    *forced("bisect", "network", "block", "cluster", "grid"),
    *forced("ragged,medium_length=3000,long_length=9000"),
    *forced("block,threads=32,list_bytes=2048,fill=5000", "grid,blocks=3,threads=64,margin=1"),
    *OLDER_GPUS,
]


def run(backend, x, q, **options):
    shape = x.shape[:-1] if options.get("offsets") is None else (len(options["offsets"]) - 1,)
    out = guarded((*np.shape(q), *shape), result_type(x.dtype, options.get("method", "linear")))
    backend.call(rowfold.quantile, x, q, out=out, **options)
    assert_untouched_around(out)
    return out


def assert_same_bits(found, expected, case=""):
    """Every NaN that is found must be the positive one with all its bits set."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), case
    wanted = bits_of(expected).copy()
    if expected.dtype in FLOATS:
        wanted[np.isnan(expected)] = np.iinfo(f"i{expected.itemsize}").max
    np.testing.assert_array_equal(bits_of(found), wanted, err_msg=case)


def check(backend, x, q, *, note="", **options):
    shown = {name: getattr(value, "shape", value) for name, value in options.items()}
    case = f"{note} {x.dtype}{list(x.shape)} q={q} {shown}"
    assert_same_bits(run(backend, x, q, **options), reference(x, q, **options), case)
