"""Runs rms_norm on a back end, and compares it with the reference."""

import rowfold
from tests.norm import reference
from tests.support.backends import UNFORCED, each_of, forced, guarded
from tests.support.checks import assert_within, describe
from tests.support.layers import run

# So few lanes make a small input take several turns. These settings add few kernels, but each type
# and vector width does: their tests keep to a few types.
NORM_BACKENDS = [*UNFORCED, *forced("rows,lanes=4", "rows,lanes=64,packs=4")]


def check_rms_norm(backend, x, weight=None, *, residual=None, dtype=None, out=None, **options):
    """Asserts that the back end agrees with the reference, and returns what it wrote."""
    if out is None:
        out = guarded(x.shape, dtype or x.dtype)
        out = out if residual is None else (out, guarded(x.shape, residual.dtype))
    expected = reference.rms_norm(x, weight, residual, each_of(out)[0].dtype, **options)
    options |= {"residual": residual, "dtype": dtype and dtype.name}
    run(backend, rowfold.rms_norm, x, weight, out=out, written=each_of(out), **options)
    for found, wanted in zip(each_of(out), expected, strict=True):
        assert_within(found, wanted, f"rms_norm({describe(x, weight, **options)})")
    return out
