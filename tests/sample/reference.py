"""Sampling in float64, by a stable sort, and which tokens the tolerance allows."""

from functools import cached_property

import numpy as np

TOLERANCE = 1e-5  #: on cumulative probabilities, and on the cuts of top_p and min_p
NEGLIGIBLE = 2.0**-40  #: a token under this, relative to the best, may count as impossible
DEFAULTS = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}


class Row:
    """One row of logits. A token's weight is its probability relative to the best's."""

    def __init__(self, logits):
        with np.errstate(invalid="ignore"):
            self.logits = logits.astype(np.float64)
        self.best = self.logits.max(initial=-np.inf)
        self.can_draw = self.best > -np.inf  # not a NaN either

    @cached_property
    def ranking(self):
        return np.argsort(-self.logits, kind="stable")

    @cached_property
    def gaps(self):
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(self.logits == self.best, 0, self.logits - self.best)

    @cached_property
    def log_softmax(self):
        return self.gaps - np.log(np.exp(self.gaps).sum())


class Filtered:
    """What the settings leave of a row: its `count` best tokens, or within the tolerance from its
    `fewest` to its `most` best."""

    def __init__(self, row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
        temperature, top_p, min_p = (float(np.float32(x)) for x in (temperature, top_p, min_p))
        if temperature < 2.0**-126:
            temperature, top_k = 1, 1
        self.ranking = row.ranking[: top_k if top_k > 0 else None]
        with np.errstate(over="ignore"):
            self.weights = np.exp(row.gaps[self.ranking] / temperature)  # best first
        self.shares = np.cumsum(self.weights) / self.weights.sum()

        def count(slack):
            nucleus = np.searchsorted(self.shares, top_p + slack) + 1 if top_p < 1 else np.inf
            likely = np.sum(self.weights >= (min_p - slack if min_p else 0))
            return int(max(min(nucleus, likely), 1))

        self.fewest, self.count, self.most = count(-TOLERANCE), count(0), count(TOLERANCE)

    def _spread(self, count):
        """The weights of the `count` best, in index order, with 0 for the tokens between them."""
        return np.bincount(self.ranking[:count], self.weights[:count], self.ranking.max() + 1)

    @cached_property
    def probabilities(self):
        """In index order, as far as the last token that top_k leaves."""
        weights = self._spread(self.count)
        return weights / weights.sum()

    @cached_property
    def edges(self):
        """Token i is drawn for the uniforms from edges[i] up to edges[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.probabilities)])

    def middles(self, tokens):
        return (self.edges[tokens] + self.edges[tokens + 1]) / 2

    def allows(self, uniforms, tokens):
        """Whether each token is right for its uniform, a float32."""
        uniforms = uniforms.astype(np.float64)
        known = np.clip(tokens, 0, len(self.probabilities) - 1)
        right = (known == tokens) & (self.probabilities[known] > 0)
        right &= is_within(uniforms, self.edges[known], self.edges[known + 1])
        for i in np.flatnonzero(~right & (known == tokens)):
            right[i] = self._allows_at_some_cut(uniforms[i], tokens[i])

        # The tolerance does not excuse passing over a token at either end.
        certain = self.ranking[: self.fewest][self.weights[: self.fewest] >= NEGLIGIBLE]
        right &= (uniforms > 0) | (tokens <= certain.min())
        return right & ((uniforms < 1) | (tokens >= certain.max()))

    def _allows_at_some_cut(self, uniform, token):
        ranking, weights = self.ranking[: self.most], self.weights[: self.most]
        total, before, own = (
            np.cumsum(weights * is_counted)[self.fewest - 1 :]
            for is_counted in (True, ranking < token, ranking == token)
        )
        return ((own > 0) & is_within(uniform, before / total, (before + own) / total)).any()


def is_within(uniform, low, high):
    return (low - TOLERANCE <= uniform) & (uniform <= high + TOLERANCE)


def pack_bits(allowed):
    """A grammar's mask for an array of flags."""
    padded = np.pad(allowed, [(0, 0)] * (allowed.ndim - 1) + [(0, -allowed.shape[-1] % 32)])
    return np.packbits(padded, axis=-1, bitorder="little").view(np.int32)


def edited(rows, **edits):
    """The logits after a grammar, biases and penalties, of which each row has its own."""
    wide = rows.astype(np.float64 if rows.itemsize == 8 else np.float32)
    return np.stack(
        [_edit(row, **{name: v[i] for name, v in edits.items()}) for i, row in enumerate(wide)]
    )


def _edit(
    row, allowed=None, bias_tokens=(), bias_values=(), history=None, prompt_lengths=0,
    repetition_penalty=1, frequency_penalty=0, presence_penalty=0,
):  # fmt: skip
    row, single = row.copy(), np.float32
    for token, value in dict(zip(bias_tokens, bias_values, strict=True)).items():
        if token >= 0:
            row[token] = single(row[token]) + single(value)
    if history is not None and (repetition_penalty, frequency_penalty, presence_penalty) != (
        1,
        0,
        0,
    ):
        seen, generated = np.unique(history[history >= 0]), history[prompt_lengths:]
        counts = single(np.bincount(generated[generated >= 0], minlength=len(row))[seen])
        logits, penalty = single(row[seen]), single(repetition_penalty)
        logits = np.where(logits > 0, logits / penalty, logits * penalty)
        row[seen] = (
            logits - single(frequency_penalty) * counts - single(presence_penalty) * (counts > 0)
        )
    if allowed is not None:
        words = np.ascontiguousarray(allowed).view(np.uint8)
        row[np.unpackbits(words, count=len(row), bitorder="little") == 0] = -np.inf
    return row
