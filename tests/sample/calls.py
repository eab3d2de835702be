"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import ROWS, WIDTH, Calls


def sample(new):
    uniform, tokens = new.of("r", [0.1, 0.9, 0.5, 0.3, 0.7]), new("r", 5, dtype=torch.int64)
    rf.sample(new("rn", 5, 100), uniform, top_p=0.9, out=tokens)


def dense_sample(new):
    uniform = new.of("r", torch.linspace(0, 1, ROWS))
    return [rf.sample(new("rw", ROWS, WIDTH), uniform, top_k=20)]


# fmt: off
SAMPLE = Calls(
    forms={
        "numbers": lambda x, number: rf.sample(
            x, 1 / x.shape[0], temperature=0.7, top_k=number, top_p=0.9, index_dtype="int32"),
        "tensors-out": lambda x, fractions, lengths, counts, per_row: rf.sample(
            x, fractions, temperature=fractions * 3, top_k=lengths, top_p=fractions[0],
            min_p=fractions / 9, return_logprob=True, out=(counts, per_row)),
        "generator": lambda x: rf.sample(x, return_logprob=True),
    },
    far={sample: "rn"},
    dense={dense_sample: 5},
)
# fmt: on
