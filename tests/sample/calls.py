"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import ROWS, WIDTH, Calls


def sample(new):
    uniform, tokens = new.of("r", [0.1, 0.9, 0.5, 0.3, 0.7]), new("r", 5, dtype=torch.int64)
    rf.sample(new("rn", 5, 100), uniform, top_p=0.9, out=tokens)
    history, allowed = new.of("rh", [[3, 4, 3]] * 5), new.of("rw", torch.full((5, 4), -3).int())
    rf.sample(
        new("rn", 5, 100), seed=new.of("r", [5, 6, 7, 8, 9]), allowed=allowed, history=history,
        bias_tokens=history, bias_values=new("rh", 5, 3), frequency_penalty=uniform, out=tokens,
    )  # fmt: skip


def logprobs(new):
    ranks, best = new("r", 5, dtype=torch.int64), new("rk", 5, 3, dtype=torch.int64)
    out = new("r", 5, dtype=torch.float32), ranks, new("rk", 5, 3, dtype=torch.float32), best
    rf.logprobs(new("rn", 5, 100), new.of("r", [5, 99, 7, 0, 9]), top=3, out=out)


def dense_logprobs(new):
    return rf.logprobs(new("rw", ROWS, WIDTH), 7, top=2)[1:]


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
        "server": lambda x, y, words, counts, lengths, fractions: rf.sample(
            x, seed=counts, step=x.shape[0], allowed=(words[:, :2] * 2_000_003).int(),
            bias_tokens=words[:, :3] % 20, bias_values=y[:, :3], history=words % 20,
            prompt_lengths=lengths, repetition_penalty=1.3, frequency_penalty=fractions),
        "greatest-seed": lambda x: rf.sample(x, seed=2**64 - 1),
    },
    far={sample: "rnhw"},
    dense={dense_sample: 5},
)

LOGPROBS = Calls(
    forms={
        "tensor": lambda x, counts, number: rf.logprobs(x, counts, top=number, index_dtype="int32"),
        "out": lambda x, per_row, counts, y, words: rf.logprobs(
            x, 3, top=y.shape[1], out=(per_row, counts, y, words)),
        "gradient": lambda x_leaf, counts: rf.logprobs(x_leaf, counts, top=2),
        "gradient-number": lambda x_leaf: rf.logprobs(x_leaf, 4),
    },
    far={logprobs: "rnk"},
    dense={dense_logprobs: 6},
)
# fmt: on
