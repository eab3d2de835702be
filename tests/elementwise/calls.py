"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import ROWS, WIDTH, Calls


def convert(new):
    rf.convert(new("rw", 5, 64), None, scale=3, out=new("rw", 5, 64, dtype=torch.float16))


def add(new):
    rf.add(new("rw", 5, 64), new("rw", 5, 64), out=new("rw", 5, 64))


def silu_mul(new):
    rf.silu_mul(new("rw", 5, 64), new("rw", 5, 64), out=new("rw", 5, 64))


def dense_elementwise(new):
    x = new("rw", ROWS, WIDTH)
    rf.silu_mul(x, x, out=x)
    return [rf.convert(x, None, scale=3, out=x)]


# fmt: off
CONVERT = Calls(
    forms={
        "type": lambda x: rf.convert(x, torch.bfloat16, scale=x.shape[1] ** -0.5),
        "out": lambda x, y: rf.convert(x, None, scale=0.3, out=y),
    },
    far={convert: "rw"},
)

ADD = Calls(
    forms={
        "tensor": lambda x, per_column: rf.add(x, per_column, dtype="float16"),
        "number-in-place": lambda scalar, number: rf.add(scalar, number, out=scalar),
        "slice-of-a-view": lambda caches: rf.add(caches[:, 1:], 1, out=caches[:, 1:]),
        "part-of-complex": lambda x, pairs: rf.add(x, 1, out=pairs.imag),
    },
    far={add: "rw"},
)

SILU_MUL = Calls(
    forms={
        "halves": lambda x: rf.silu_mul(*x.chunk(2, dim=-1), dtype=torch.float64),
        "in-place": lambda x, y: rf.silu_mul(x, y, out=y),
    },
    far={silu_mul: "rw"},
    dense={dense_elementwise: 5},
)
# fmt: on
