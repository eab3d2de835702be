"""Every back end draws exactly the portable CPU's tokens, where the least error would show."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import rowfold
from tests.sample.checks import (
    KINDS,
    LONGEST,
    PORTABLE,
    SAMPLE_BACKENDS,
    VOCABULARY,
    as_arrays,
    assert_same_tokens,
    draw,
    each_type_on,
    make_rows,
    repeated,
    rules_for,
)
from tests.sample.reference import Filtered, Row
from tests.support.backends import fixture_over
from tests.support.data import FLOATS

backend = fixture_over(SAMPLE_BACKENDS)
OTHERS = [each for each in SAMPLE_BACKENDS if each != PORTABLE]
other_backend = fixture_over(OTHERS)

#: The float32 steps taken from an edge that float64 finds. The library's is seldom further.
STEPS = np.arange(-4, 5, dtype=np.int32)
ORDINARY = ["peaked", "rounded", "flat", "normal", "bunched", "outliers"]


def neighbours(values):
    """[..., STEPS], kept from 0 to 1."""
    bits = np.float32(values).view(np.int32)[..., None] + STEPS
    return bits.clip(0, np.float32(1).view(np.int32)).view(np.float32)


class Batch(NamedTuple):
    """Draws whose last axis steps across an edge, and the portable CPU's tokens for them."""

    logits: np.ndarray
    uniform: np.ndarray
    settings: dict
    tokens: np.ndarray

    @classmethod
    def of(cls, rows, uniform, settings):
        logits = repeated(rows, *uniform.shape[1:])
        settings = {name: np.broadcast_to(v, uniform.shape) for name, v in settings.items()}
        return cls(logits, uniform, settings, draw(PORTABLE, logits, uniform, **settings))

    def check(self, backend):
        crossing = np.mean(self.tokens[..., 0] != self.tokens[..., -1])
        assert crossing > 0.4, "the steps miss the edges, so they prove little"
        found = draw(backend, self.logits, self.uniform, **self.settings)
        assert_same_tokens(found, self.tokens, self.uniform, self.settings, self.logits.shape)


@cache
def on_bin_edges(length, count, edges, dtype=FLOATS[0]):
    """[row, rule, edge, step], for `count` rows. Likelier tokens' edges are taken more often."""
    rng, rules = np.random.default_rng(length), rules_for(length)
    rows = make_rows(np.resize(ORDINARY + KINDS, count), length, dtype, rng)
    uniform = np.zeros((count, len(rules), edges))
    for row, of_row in zip(map(Row, rows), uniform, strict=True):
        for rule, of_rule in zip(rules, of_row, strict=True):
            if row.can_draw:
                known = Filtered(row, **rule).edges
                of_rule[:] = known[np.searchsorted(known[:-1], rng.random(edges)) - 1]
    settings = {name: values[:, None, None] for name, values in as_arrays(rules).items()}
    return Batch.of(rows, neighbours(uniform), settings)


#: A length, how many rows have it, and the edges taken of each row under each rule.
SIZES = [
    (13, 660, 10),
    (45, 176, 17),
    (131, 44, 12),
    (1100, 22, 4),
    (5003, 22, 1),
    (40001, 3, 1),
    (VOCABULARY, 2, 1),
]


def test_the_sizes_come_to_a_million_draws():
    draws = sum(count * len(rules_for(n)) * edges * len(STEPS) for n, count, edges in SIZES)
    assert draws >= 10**6


@pytest.mark.parametrize(("length", "count", "edges"), SIZES)
def test_uniforms_on_and_beside_bin_edges(other_backend, length, count, edges):
    on_bin_edges(length, count, edges).check(other_backend)


@each_type_on(OTHERS)
def test_uniforms_on_bin_edges_in_every_type(backend, dtype):
    on_bin_edges(1301, 22, 1, dtype).check(backend)


@cache
def on_cuts(name, length, count, cuts):
    """[row, cut, step]. The uniform falls on the one token that the cut may or may not keep."""
    rng = np.random.default_rng(length)
    rows = make_rows(np.resize(ORDINARY, count), length, np.float32, rng)
    rules, uniforms = [], []
    for row in map(Row, rows):
        for top_k in np.resize([0, length // 3, min(50, length - 1)], cuts):
            rule = {"temperature": rng.uniform(0.7, 2), "top_k": top_k}
            uncut = Filtered(row, **rule)
            last = np.searchsorted(uncut.shares, rng.uniform(0.05, 0.95)) + 1
            last = min(last, len(uncut.shares) - 1)
            edge = uncut.shares[last - 1] if name == "top_p" else uncut.weights[last]
            rules.append(rule | {name: edge})
            kept = Filtered(row, rule["temperature"], last + 1)
            uniforms.append(kept.middles(uncut.ranking[last]))
    settings = {key: values.reshape(count, cuts, 1) for key, values in as_arrays(rules).items()}
    settings[name] = neighbours(settings[name][..., 0])
    return Batch.of(
        rows, np.float32(uniforms).repeat(len(STEPS)).reshape(count, cuts, -1), settings
    )


@pytest.mark.parametrize("name", ["top_p", "min_p"])
@pytest.mark.parametrize(
    ("length", "count", "cuts"), [(45, 60, 12), (1100, 12, 12), (20011, 6, 6), (VOCABULARY, 2, 3)]
)
def test_settings_on_and_beside_the_edges_of_cuts(other_backend, name, length, count, cuts):
    on_cuts(name, length, count, cuts).check(other_backend)


def test_top_p_on_and_beside_an_edge_in_the_longest_row(other_backend):
    on_cuts("top_p", LONGEST, 1, 1).check(other_backend)


@pytest.mark.parametrize("size", [SIZES[2], SIZES[4], SIZES[6]], ids=lambda size: size[0])
def test_a_row_gives_the_same_token_alone_and_in_any_batch(backend, size):
    batch, rng = on_bin_edges(*size), np.random.default_rng(1)
    for count in (1, 1, 1, 1, 2, 5, 17):
        at = tuple(rng.integers(extent, size=count) for extent in batch.tokens.shape)
        uniform, settings = batch.uniform[at], {n: v[at] for n, v in batch.settings.items()}
        if count == 1:
            uniform, settings = uniform.item(), {n: v.item() for n, v in settings.items()}
        found = draw(backend, batch.logits[at], uniform, **settings)
        assert_same_tokens(found, batch.tokens[at], uniform, settings, f"{count} rows")


def test_tokens_and_logprobs_repeat_bit_for_bit_at_any_thread_count(backend):
    logits, uniform, settings, expected = on_bin_edges(1301, 6, 1)
    results = set()
    for threads in (0, 1, 2, 5):
        with rowfold.options(threads=threads):
            tokens, logprobs = draw(backend, logits, uniform, return_logprob=True, **settings)
        assert_same_tokens(tokens, expected, uniform, settings, f"{threads} threads")
        results.add(logprobs.tobytes())
    assert len(results) == 1
