"""The tokens that sampling keeps, against Transformers' logits warpers.

Make GPT-2's logits with `python -m bench.logits FILE.npy`, and name it in ROWFOLD_TEST_LOGITS.
"""

import os

import numpy as np
import pytest
import torch

from tests.sample.checks import draw, reachable, repeated
from tests.sample.reference import TOLERANCE, Filtered, Row
from tests.support.data import floats

PATH = os.environ.get("ROWFOLD_TEST_LOGITS")


@pytest.fixture(scope="module")
def warp():
    """A function from logits to their probabilities, by the warpers in `generate`'s order.

    It works in float64, so that a difference is one of rules and not of rounding."""
    transformers = pytest.importorskip("transformers")
    warpers = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }

    def warp(logits, **settings):
        scores = torch.tensor(np.atleast_2d(logits), dtype=torch.float64)
        for name, warper in warpers.items():
            if name in settings:
                scores = warper(settings[name])(None, scores)
        return scores.softmax(-1).numpy().reshape(logits.shape)

    return warp


@pytest.fixture(scope="module")
def rows():
    return [Row(row) for row in np.load(PATH)[::8]]


@pytest.mark.skipif(not PATH, reason="ROWFOLD_TEST_LOGITS is not set")
@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 50},
        {"top_k": 2000, "temperature": 1.3},
        {"top_p": 0.9},
        {"top_p": 0.95, "temperature": 0.7},
        {"min_p": 0.05, "temperature": 1.5},
        {"top_k": 40, "top_p": 0.8},
        {"temperature": 1.2, "top_k": 500, "top_p": 0.95, "min_p": 0.01},
    ],
    ids=str,
)
def test_gpt2_keeps_the_same_tokens(default_backend, warp, rows, settings):
    """With a row sorted best first, a uniform of 1 draws the last token kept, and so counts them.
    Then, in the row as it is, the middle of a token's bin by Transformers must draw that token."""
    logits = np.float32([row.logits for row in rows])
    ranked = np.float32([row.logits[row.ranking] for row in rows])
    counts = draw(default_backend, ranked, 1, **settings) + 1
    compared, tokens = [], []
    probabilities = warp(logits, **settings)
    for i, (row, count, theirs) in enumerate(zip(rows, counts, probabilities, strict=True)):
        kept, ours = np.flatnonzero(theirs), row.ranking[:count]
        assert row.logits[kept].min() == ranked[i, len(kept) - 1]
        fewer, more = sorted([count, len(kept)])
        if set(kept) == set(ours):
            wide = ours[theirs[ours] > 3 * TOLERANCE]
            compared.append(i)
            tokens.append(wide[np.linspace(0, len(wide) - 1, 8).astype(int)])
        elif np.ptp(ranked[i, fewer - 1 : more]):  # they differ by more than ties at the cut
            allowed = Filtered(row, **settings)
            assert allowed.fewest <= fewer < more <= allowed.most
    assert len(compared) >= 0.8 * len(rows)

    probabilities, tokens = probabilities[compared], np.array(tokens)
    middles = np.take_along_axis(probabilities.cumsum(-1) - probabilities / 2, tokens, -1)
    found = draw(default_backend, repeated(logits[compared], 8), middles, **settings)
    np.testing.assert_array_equal(found, tokens)


def test_transformers_keeps_every_tie_at_the_kth_value_and_rowfold_exactly_k(default_backend, warp):
    row = floats(2, 3, 2, 1, 2)
    assert np.flatnonzero(warp(row, top_k=2)).tolist() == [0, 1, 2, 4]
    assert reachable(default_backend, row, top_k=2) == {0, 1}


def test_top_p_keeps_as_many_ties_as_transformers_but_always_the_earliest(default_backend, warp):
    row = np.zeros(10, np.float32)
    assert np.count_nonzero(warp(row, top_p=0.35)) == 4
    assert reachable(default_backend, row, top_p=0.35) == {0, 1, 2, 3}


def test_biases_and_repetition_are_those_of_its_processors(unforced_backend):
    transformers = pytest.importorskip("transformers")
    rng = np.random.default_rng(0)
    logits, history = rng.standard_normal((200, 50), np.float32), rng.integers(50, size=(200, 30))
    biases = {3: 1.5, 17: -2.0, 40: 0.25}
    processors = transformers.LogitsProcessorList(
        [
            transformers.SequenceBiasLogitsProcessor([[[t], v] for t, v in biases.items()]),
            transformers.RepetitionPenaltyLogitsProcessor(1.7),
        ]
    )
    processed = processors(torch.tensor(history), torch.tensor(logits)).numpy().copy()
    edits = {"bias_tokens": np.array([*biases]), "bias_values": np.float32([*biases.values()])}
    uniform = rng.random(200)
    found = draw(
        unforced_backend, logits, uniform, history=history, repetition_penalty=1.7, **edits
    )
    np.testing.assert_array_equal(found, draw(unforced_backend, processed, uniform))
