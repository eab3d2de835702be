"""Root-mean-square normalisation."""

from typing import NamedTuple

from ._arguments import output_like, output_pair, run_into
from ._framework import Array, framework_of


class Normed(NamedTuple):
    out: Array
    residual_out: Array


def rms_norm(
    x: Array,
    weight: Array | None = None,
    *,
    eps: float = 1e-6,
    residual: Array | None = None,
    dtype: object = None,
    out: Array | tuple[Array, Array] | None = None,
) -> Array:
    """Return x / sqrt(mean(x ** 2) + eps) * weight along the last axis, by default in x's type.

    weight: [width], of any float type.
    residual: normalises x + residual before that is rounded, and returns Normed(out, residual_out),
        with the sum in the residual's type.
    out: an array, or with `residual` a pair. Either may be x or the residual.
    """
    arrays = framework_of("rms_norm", "x", x)
    arrays.refuse_gradient("rms_norm", x=x, weight=weight, residual=residual)
    if residual is None:
        normed = output_like("rms_norm", x, dtype, out, arrays)
        run_into("rms_norm", (x, weight, normed, eps, None, None), out, arrays)
        return normed

    arrays.require_array("rms_norm", "residual", residual)
    if out is None:
        normed, total = None, arrays.empty(x, [*x.shape], residual.dtype)[0]
    else:
        normed, total = output_pair("rms_norm", out, Normed._fields, arrays)
    normed = output_like("rms_norm", x, dtype, normed, arrays)
    run_into("rms_norm", (x, weight, normed, eps, residual, total), out, arrays)
    return Normed(normed, total)
