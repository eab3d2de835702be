"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import ROWS, WIDTH, Calls


def route(new):
    out = new("rk", 5, 3, dtype=torch.float32), new("rk", 5, 3, dtype=torch.int64)
    rf.route(new("rn", 5, 16), 3, bias=new("n", 16), expert_groups=4, top_groups=2, out=out)


def dense_route(new):
    return rf.route(new("rw", ROWS, WIDTH), 2)


def mixture_of_experts(new):
    experts = new.of("tk", [[0, 2], [1, -1], [2, 1], [2, 0], [0, 1]])
    gate_up, down = new("egw", 3, 8, 16), new("ewi", 3, 16, 4)
    rf.mixture_of_experts(
        new("tw", 5, 16), experts, new("tk", 5, 2), gate_up, down, out=new("tw", 5, 16)
    )


# fmt: off
ROUTE = Calls(
    forms={
        "groups": lambda x, per_column, number: rf.route(
            x, number, score="sigmoid", bias=per_column, expert_groups=2, renormalize=True,
            scale=2.5, index_dtype="int32"),
        "out": lambda x, y, words: rf.route(x, y.shape[1], out=(y, words)),
    },
    far={route: "rnk"},
    dense={dense_route: 5},
)

MIXTURE_OF_EXPERTS = Calls(
    forms={
        "out": lambda x, choices, experts, down, y: rf.mixture_of_experts(
            x, choices, x[:, :3], experts, down, out=y),
        "routed": lambda x, lses, experts, down: rf.mixture_of_experts(
            x, rf.route(lses, 2).experts, lses[:, :2], experts, down),
    },
    far={mixture_of_experts: "tkegwi"},
)
# fmt: on
