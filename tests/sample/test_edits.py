"""A grammar, biases and penalties give the token of plain sampling from the edited logits."""

import numpy as np
import pytest

import rowfold
from tests.sample.checks import (
    PORTABLE,
    SAMPLE_BACKENDS,
    VOCABULARY,
    as_arrays,
    draw,
    each_type_on,
    make_rows,
    repeated,
    rules_for,
)
from tests.sample.reference import edited, pack_bits
from tests.support.backends import UNFORCED, fixture_over, guarded
from tests.support.checks import assert_refused

backend = fixture_over(SAMPLE_BACKENDS)


def greedy(backend, logits, **edits):
    arrays = {name: np.array(v) if isinstance(v, list) else v for name, v in edits.items()}
    if "allowed" in arrays:
        arrays["allowed"] = arrays["allowed"].astype(np.int32)
    return draw(backend, np.array(logits, np.float32), 0.5, temperature=0, **arrays).tolist()


def random_edits(rng, rows, length, history=300, biases=40, share=0.5):
    """Half of each list is a few tokens, so that they repeat, and the lists overlap."""

    def tokens(count):
        few = rng.choice(rng.integers(-1, length, 9), (*rows, count))
        return np.where(rng.random(few.shape) < 0.5, few, rng.integers(-1, length, few.shape))

    return {
        "allowed": pack_bits(rng.random((*rows, length)) < share),
        "bias_tokens": tokens(biases).astype(np.int32),
        "bias_values": rng.normal(2, 4, (*rows, biases)).astype(np.float16),
        "history": tokens(history),
        "prompt_lengths": rng.integers(0, history + 2, rows),
        "repetition_penalty": rng.choice([1, 1.3, 0.6], rows),
        "frequency_penalty": rng.choice(np.float32([0, 0.1, -0.02]), rows),
        "presence_penalty": rng.choice(np.float32([0, 0.7, -3]), rows),
    }


def check(backend, rows, edits):
    """Every row goes under every rule. The logprobs stay those of the raw logits."""
    rules = rules_for(rows.shape[-1])
    logits = repeated(rows, len(rules))
    uniform = np.random.default_rng(0).random(logits.shape[:-1], np.float32)
    settings = {name: np.broadcast_to(v, uniform.shape) for name, v in as_arrays(rules).items()}
    spread = {name: np.repeat(v[:, None], len(rules), 1) for name, v in edits.items()}
    expected = draw(PORTABLE, repeated(edited(rows, **edits), len(rules)), uniform, **settings)
    np.testing.assert_array_equal(draw(backend, logits, uniform, **settings, **spread), expected)
    tokens, logprobs = draw(backend, logits, uniform, return_logprob=True, **settings, **spread)
    np.testing.assert_array_equal(tokens, expected)
    np.testing.assert_array_equal(logprobs, rowfold.logprobs(logits, expected).logprobs)


def test_tokens_past_the_last_word_are_forbidden(backend):
    assert greedy(backend, [np.arange(40) == 35], allowed=[[8]]) == [3]


def test_bits_past_the_vocabulary_are_ignored(backend):
    assert greedy(backend, [[1, 2, 3]] * 2, allowed=[[-7, -1], [-8, -1]]) == [0, -1]


def test_nothing_allowed_gives_no_token(backend):
    assert greedy(backend, [1, 2, 3], allowed=[0]) == -1
    assert greedy(backend, [1, 2, 3], allowed=[]) == -1


def test_a_forbidden_token_is_absent_whatever_its_logit_or_bias(backend):
    biases = {"bias_tokens": [2, 3], "bias_values": [np.inf, np.nan]}
    penalties = {"history": [4, 4, 4], "frequency_penalty": -3e38}
    assert greedy(backend, [np.nan, np.inf, 0, 0, 0, -9], allowed=[32], **biases, **penalties) == 5


def test_of_a_repeated_token_the_last_bias_counts(backend):
    for padding in (0, 1, 31, 40):
        tokens, values = [0, *[-1] * padding, 0, 1], [9, *[np.nan] * padding, 1, 1.5]
        assert greedy(backend, [0, 0], bias_tokens=tokens, bias_values=values) == 1


def test_repetition_applies_once_and_multiplies_a_negative_logit(backend):
    assert greedy(backend, [-2, -3], history=[0, 0], repetition_penalty=2) == 1
    assert greedy(backend, [-2, -5], history=[0, 0], repetition_penalty=2) == 0
    assert greedy(backend, [8, 3], history=[0, 0], repetition_penalty=2) == 0


def test_the_bias_comes_before_the_penalties(backend):
    edits = {"bias_tokens": [0], "bias_values": [10.0], "history": [0], "repetition_penalty": 2}
    assert greedy(backend, [[-2, 3.9], [-2, 4.1]], **edits) == [0, 1]


def test_only_repetition_counts_the_prompt_whose_length_counts_padding(backend):
    history, lengths = [-1, -1, 0, 0, 0], [0, 3, 4, 5, 2**40]
    logits = [[2.5, 0]] * len(lengths)
    edits = {"history": history, "prompt_lengths": lengths}
    assert greedy(backend, logits, **edits, frequency_penalty=1, presence_penalty=1) == [
        1,
        1,
        0,
        0,
        0,
    ]
    assert greedy(backend, [[2, 1.5]] * 5, **edits, repetition_penalty=2) == [1] * 5


def test_an_edit_is_not_rounded_to_the_type_of_the_logits(backend):
    logits, bias = (
        np.float16([1000, 1000]),
        {"bias_tokens": np.array([1]), "bias_values": np.array([0.01])},
    )
    assert draw(backend, logits, 0.5, temperature=0, **bias) == 1


@each_type_on(SAMPLE_BACKENDS)
def test_all_edits_under_every_rule(backend, dtype):
    rng = np.random.default_rng(1)
    rows = make_rows(["peaked", "flat", "rounded", "masked"], 9001, dtype, rng)
    check(backend, rows, random_edits(rng, (4,), 9001))


@pytest.mark.parametrize("length", [1, 33, 513, 4099])
def test_each_edit_alone_on_short_and_strided_rows(backend, length):
    rng = np.random.default_rng(length)
    rows = make_rows(["peaked"] * 3, length, np.float32, rng)
    edits = random_edits(rng, (3,), length, history=20, biases=5)
    for names in (["allowed"], ["bias_tokens", "bias_values"], ["history", "repetition_penalty"]):
        check(backend, rows, {name: edits[name] for name in names})
    check(
        backend, np.asfortranarray(rows), {name: np.asfortranarray(v) for name, v in edits.items()}
    )


@pytest.mark.parametrize("backend", UNFORCED[1:], indirect=True, ids=str)
@pytest.mark.parametrize(
    ("history", "biases", "share"), [(2048, 16, 0.5), (8192, 300, 0.0002), (20000, 3000, 0.02)]
)
def test_a_real_vocabulary(backend, history, biases, share):
    rng = np.random.default_rng(history)
    rows = make_rows(["peaked", "bunched"], VOCABULARY, np.float32, rng)
    edits = random_edits(rng, (2,), VOCABULARY, history, biases, share)
    edits["history"][0, :2000] = np.argsort(-rows[0])[:2000]  # This defeats the guess.
    edits["repetition_penalty"][0] = 4
    check(backend, rows, edits)


def test_only_a_long_history_needs_a_workspace(gpu):
    import torch

    logits, tokens = torch.zeros(4, VOCABULARY, device=gpu), torch.zeros(4, 10**5, device=gpu).int()
    edits = {"bias_tokens": tokens, "bias_values": tokens.float(), "allowed": tokens, "seed": 1}
    plans = [
        rowfold.plan(rowfold.sample, logits, history=tokens[:, :n], **edits) for n in (8192, 8193)
    ]
    assert [(plan.launches, plan.workspace_bytes > 0) for plan in plans] == [(1, False), (1, True)]


@pytest.mark.parametrize("name", ["history", "bias_tokens"])
@pytest.mark.parametrize("bad", [3, -2, 2**32 + 1])
def test_a_token_out_of_range_is_bad_index_data(unforced_backend, name, bad):
    edits = {"history": np.full((2, 2), -1), "bias_tokens": np.full((2, 2), -1)}
    edits[name][1] = 2, bad
    fault = f"{name} must be -1, .* got {bad} at position 3"
    logits, values = np.float32([[0, 1, 2]] * 2), np.float32([-9, -9])
    found = draw(
        unforced_backend,
        logits,
        0,
        temperature=0,
        bias_values=values,
        presence_penalty=9,
        fault=fault,
        **edits,
    )
    assert unforced_backend.device == "cpu" or found.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("repetition_penalty", 1.0, 0.0),
        ("repetition_penalty", 1.0, -1.0),
        ("repetition_penalty", 1.0, np.inf),
        ("frequency_penalty", 0.0, np.nan),
        ("presence_penalty", 0.0, -np.inf),
        ("prompt_lengths", 0, -1),
    ],
)
def test_a_bad_setting_is_refused_or_gives_no_token(unforced_backend, name, good, bad):
    logits, message = np.float32([[0, 1]] * 2), f"{name} must be "
    out = guarded(2, np.int64)
    assert_refused(
        unforced_backend, ValueError, message, rowfold.sample, logits, 1, out=out, **{name: bad}
    )
    found = draw(
        unforced_backend,
        logits,
        1,
        fault=f"{message}.* at position 1",
        **{name: np.array([good, bad])},
    )
    assert unforced_backend.device == "cpu" or found.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("edits", "error", "message"),
    [
        ({"allowed": np.zeros((2, 1), np.int64)}, TypeError, "allowed must be int32"),
        ({"allowed": np.zeros((3, 1), np.int32)}, ValueError, "allowed must broadcast"),
        ({"history": np.zeros((), int)}, ValueError, "history must have at least 1 dim"),
        ({"history": np.zeros((2, 1))}, TypeError, "history must be"),
        (
            {"bias_tokens": np.zeros((2, 1), int)},
            TypeError,
            "bias_values must be given with bias_tokens",
        ),
        (
            {"bias_tokens": np.zeros(2, int), "bias_values": np.zeros(1)},
            ValueError,
            "bias_values must have as many",
        ),
    ],
)
def test_bad_lists_are_refused_by_name(default_backend, edits, error, message):
    logits, out = np.zeros((2, 5), np.float32), guarded(2, np.int64)
    assert_refused(default_backend, error, message, rowfold.sample, logits, 0.5, out=out, **edits)
