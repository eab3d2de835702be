"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import Calls


def sort(new):
    out = new("rn", 5, 100), new("rn", 5, 100, dtype=torch.int64)
    rf.sort(new("rn", 5, 100, most=100), return_indices=True, out=out)


# fmt: off
SORT = Calls(
    forms={
        "indices": lambda x: rf.sort(
            x, axis=0, descending=True, return_indices=True, index_dtype="int32"),
        "out": lambda x, y: rf.sort(x, out=y),
        "gradient": lambda x_leaf: rf.sort(x_leaf, axis=0),
        "gradient-offsets": lambda per_edge_leaf, offsets: rf.sort(
            per_edge_leaf, offsets=offsets[1:-1], return_indices=True),
    },
    far={sort: "rn"},
)
# fmt: on
