"""Runs the folds on a back end, into guarded outputs, and compares them with the reference."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import rowfold
from tests.reduce import reference
from tests.support.backends import OLDER_GPUS, UNFORCED, each_of, forced, guarded
from tests.support.checks import assert_within, describe, run
from tests.support.data import FLOATS

# Tiny tiles and fanouts give small inputs the many parts and levels that large ones have.
REDUCE_BACKENDS = [
    *UNFORCED,
    *forced("rows", "rows,lanes=1", "rows,lanes=4", "rows,lanes=128"),
    *forced("split,parts=3", "cluster,parts=3"),
    *forced("ragged,tile=8,fanout=4", "ragged,lanes=4"),
    *forced("scan", "scan,tile=8,fanout=4"),
    *forced("columns", "columns,tile=8,fanout=4"),
    *OLDER_GPUS,
]


class Fold(NamedTuple):
    """What a GPU compiles a kernel for."""

    dtype: np.dtype
    op: str
    return_indices: bool = False

    def __str__(self):
        return f"{self.dtype}-{'arg' * self.return_indices}{self.op}"

    @property
    def options(self):
        return {"op": self.op, "return_indices": self.return_indices}


ARGMAX = Fold(np.dtype(np.float32), "max", True)
SUM = Fold(np.dtype(np.float32), "sum")
MIN = Fold(np.dtype(ml_dtypes.bfloat16), "min")
MEAN = Fold(np.dtype(np.float64), "mean")
ARGMIN = Fold(np.dtype(np.int8), "min", True)

#: Every element size and kind of running result. Tests of every strategy keep to these, since each
#: other one would add a compile for each strategy.
FOLDS = [ARGMAX, SUM, MIN, MEAN, ARGMIN]


def folds_for(backend):
    """An older chip compiles every kernel afresh, so it takes fewer still."""
    return [ARGMAX, SUM, MIN] if backend in OLDER_GPUS else FOLDS


def each_fold_on(backends):
    """Gives a test `backend` and `fold`."""
    pairs = [(backend, fold) for backend in backends for fold in folds_for(backend)]
    return pytest.mark.parametrize(("backend", "fold"), pairs, indirect=["backend"], ids=str)


def every_fold(dtype):
    ops = ["max", "min", "sum", "mean", *([] if dtype in FLOATS else ["and", "or", "xor"])]
    return [Fold(dtype, "max", True), Fold(dtype, "min", True), *(Fold(dtype, op) for op in ops)]


def check_fold(
    backend, model, inputs, op, *, return_indices=False, index_dtype=np.int64, out=None, fault=None,
    **options,
):  # fmt: skip
    """`model` is the reference function, named as the operation is. `inputs` end in x."""
    name, expected = model.__name__, model(*inputs, op, **options)
    dtype = reference.result_type(inputs[-1], op, options.get("dtype"))
    if out is None:
        out = guarded(expected.low.shape, dtype)
        out = (out, guarded(out.shape, index_dtype)) if return_indices else out
    if options.get("dtype") is not None:
        options["dtype"] = dtype.name
    options["return_indices"] = return_indices
    if run(backend, getattr(rowfold, name), *inputs, op, out=out, fault=fault, **options):
        case = f"{name}({describe(*inputs, op, **options)})"
        assert_within(each_of(out)[0], expected, case)
        if return_indices:
            np.testing.assert_array_equal(out[1], expected.indices, err_msg=case)
    return out


def check_reduce(backend, x, op, **options):
    """Asserts that the back end agrees with the reference, and returns what it wrote."""
    return check_fold(backend, reference.reduce, (x,), op, **options)


def check_arg(backend, x, op, *, index_dtype=np.int64, fault=None, **options):
    """Checks argmax or argmin, for an `op` of "max" or "min"."""
    expected = reference.reduce(x, op, **options).indices
    out = guarded(expected.shape, index_dtype)
    if run(backend, getattr(rowfold, f"arg{op}"), x, out=out, fault=fault, **options):
        np.testing.assert_array_equal(out, expected, err_msg=f"arg{op}({describe(x, **options)})")
    return out


def check_popcount(backend, bitmaps, op, *, out=None, **options):
    expected = reference.popcount(bitmaps, op, **options)
    out = guarded(expected.shape, expected.dtype) if out is None else out
    run(backend, rowfold.popcount, bitmaps, op, out=out, **options)
    case = f"popcount({describe(bitmaps, op, **options)})"
    np.testing.assert_array_equal(out, expected, err_msg=case)
    return out
