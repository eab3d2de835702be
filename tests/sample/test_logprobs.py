"""logprobs against float64, against sample, and its gradient."""

import numpy as np
import pytest
import torch

import rowfold
from tests.sample.checks import KINDS, LONGEST, PORTABLE, VOCABULARY, draw, each_type_on, make_rows
from tests.sample.reference import Row
from tests.support.backends import OLDER_GPUS, UNFORCED, fixture_over, guarded
from tests.support.checks import assert_refused, run

BACKENDS = [*UNFORCED, OLDER_GPUS[1]]
backend = fixture_over(BACKENDS)


def outputs(logits, top):
    rows = logits.shape[:-1]
    shapes, types = (rows, rows, (*rows, top), (*rows, top)), ("f4", "i4", "f4", "i8")
    return rowfold.Logprobs(*map(guarded, shapes, types))


def found_by(backend, logits, tokens, top=0, fault=None):
    out = outputs(logits, top)
    run(backend, rowfold.logprobs, logits, tokens, top=top, out=tuple(out), fault=fault)
    return out


def check(backend, logits, top):
    tokens = np.random.default_rng(0).integers(logits.shape[-1], size=logits.shape[:-1])
    found = found_by(backend, logits, tokens, top)
    for at in np.ndindex(tokens.shape):
        row = Row(logits[at])
        with np.errstate(all="ignore"):
            expected = np.float32(row.log_softmax if row.can_draw else row.logits * np.nan)
        best = row.ranking[:top]
        assert row.ranking[found.ranks[at] - 1] == tokens[at]
        np.testing.assert_array_equal(found.top_tokens[at], best)
        np.testing.assert_allclose(found.logprobs[at], expected[tokens[at]], 2.0**-23, 1e-5)
        np.testing.assert_allclose(found.top_logprobs[at], expected[best], 2.0**-23, 1e-5)
    for ours, portable in zip(found, found_by(PORTABLE, logits, tokens, top), strict=True):
        assert ours.tobytes() == portable.tobytes()


def test_the_given_token_is_among_the_best_once(backend):
    found = found_by(backend, np.float32([9, 8, 7, 6]), 0, top=3)
    assert (found.ranks, found.top_tokens.tolist()) == (1, [0, 1, 2])
    assert found.logprobs == found.top_logprobs[0]


def test_ties_rank_by_position_and_a_nan_first(backend):
    logits = np.float32([[1, 5, -0.0, 5, 0]] * 5 + [[0, np.nan, 1, -np.nan, np.inf]] * 5)
    found = found_by(backend, logits, np.arange(10) % 5, top=1)
    assert found.ranks.tolist() == [3, 1, 4, 2, 5, 5, 1, 4, 2, 3]
    assert (
        np.isnan([found.logprobs, found.top_logprobs[:, 0]]).tolist()
        == [[False] * 5 + [True] * 5] * 2
    )


def test_no_token_gives_nan_and_still_the_best(backend):
    found = found_by(backend, np.float32([0, 0]), -1, top=3)
    assert (np.isnan(found.logprobs), found.ranks, found.top_tokens.tolist()) == (
        True,
        0,
        [0, 1, -1],
    )
    np.testing.assert_array_equal(found.top_logprobs, np.float32([-np.log(2), -np.log(2), -np.inf]))


@pytest.mark.parametrize("top", [0, 2])
def test_empty_rows_and_no_rows(backend, top):
    found = found_by(backend, np.zeros((2, 0), np.float32), -1, top)
    assert (found.ranks.tolist(), found.top_logprobs.tolist()) == ([0, 0], [[-np.inf] * top] * 2)
    assert found_by(backend, np.zeros((0, 5), np.float32), 1, top).top_tokens.shape == (0, top)


@each_type_on(BACKENDS)
def test_every_kind_of_row(backend, dtype):
    check(backend, make_rows(KINDS, 5003, dtype, np.random.default_rng(0)), 5)


@pytest.mark.parametrize(
    ("length", "top"), [(1, 1), (70, 0), (2048, 2048), (VOCABULARY, 20), (LONGEST, 0)]
)
def test_any_length_top_and_view(backend, length, top):
    rows = make_rows(["peaked", "rounded"] * 2, length, np.float32, np.random.default_rng(length))
    check(backend, rows.reshape(2, 2, length).transpose(1, 0, 2), top)
    check(backend, np.asfortranarray(rows[:2]), top)


def test_has_the_bits_of_sample(backend):
    logits = make_rows(KINDS, 20011, np.float32, np.random.default_rng(1))
    tokens, logprobs = draw(backend, logits, 0.3, temperature=3, return_logprob=True)
    assert found_by(backend, logits, tokens).logprobs.tobytes() == logprobs.tobytes()


@pytest.mark.parametrize("bad", [3, -2, 2**32])
def test_a_token_out_of_range_is_bad_index_data(unforced_backend, bad):
    logits, message = np.float32([[1, 2, 3]] * 2), f"tokens must be -1, .* got {bad}"
    found = found_by(unforced_backend, logits, np.array([2, bad]), 1, f"{message} at position 1")
    assert unforced_backend.device == "cpu" or found.ranks.tolist() == [1, 0]
    assert_refused(
        unforced_backend,
        ValueError,
        message,
        rowfold.logprobs,
        logits,
        bad,
        out=tuple(outputs(logits, 0)),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_the_gradient_is_that_of_log_softmax(device, dtype):
    logits = torch.randn(2, 3, 9, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    logits[0, 0, 1] = -torch.inf
    tokens = torch.tensor([[0, 8, -1], [3, 3, 5]], device=device)
    plain, found = (
        rowfold.logprobs(logits, tokens, top=4),
        rowfold.logprobs(logits.requires_grad_(), tokens, top=4),
    )
    torch.testing.assert_close(found, plain, rtol=0, atol=0, equal_nan=True)

    every = logits.double().log_softmax(-1)
    own = every.gather(-1, tokens.clamp(min=0)[..., None])[..., 0].where(tokens >= 0, 0)
    expected = (3 * own).sum() + every.gather(-1, plain.top_tokens).exp().sum()
    loss = (3 * found.logprobs).sum() + found.top_logprobs.exp().sum()
    tolerance = {"rtol": 1e-5, "atol": 1e-5} if dtype == torch.float64 else {}
    torch.testing.assert_close(
        *(torch.autograd.grad(each, logits) for each in (loss, expected)), **tolerance
    )
