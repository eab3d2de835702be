"""A seed and a step stand for a uniform from Philox. tests/c checks Philox's own test vectors."""

import numpy as np
import pytest

import rowfold
from tests.sample.checks import draw, repeated
from tests.support.backends import guarded
from tests.support.checks import assert_refused

FLAT = np.zeros(2**16, np.float32)  # The token is then the top 16 bits of the uniform.


def first_word(seed, step):
    low = 2**32 - 1
    key, (a, b, c, d) = [seed & low, seed >> 32 & low], (step & low, step >> 32 & low, 0, 0)
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ key[0], second & low, first >> 32 ^ d ^ key[1], first & low
        key = [key[0] + 0x9E3779B9 & low, key[1] + 0xBB67AE85 & low]
    return a


def test_the_seed_zero_draws_the_published_word(unforced_backend):
    assert draw(unforced_backend, FLAT, None, seed=0) == 0x6627E8D5 >> 16


def test_the_uniform_has_24_bits(unforced_backend):
    rows = np.float32(
        [[np.log(u / (1 - u)), 0] for u in (0x6627E8 / 2**24 + d for d in (2e-7, -2e-7))]
    )
    assert draw(unforced_backend, rows, None, seed=0).tolist() == [0, 1]


PAIRS = [(1, 0), (0, 1), (2**40 + 7, 2**33), (-1, -5), (-(2**63), 2**63 - 1)]


def test_numbers_and_arrays_agree_with_philox(unforced_backend):
    expected = [first_word(seed, step) >> 16 for seed, step in PAIRS]
    assert [
        draw(unforced_backend, FLAT, None, seed=seed, step=step) for seed, step in PAIRS
    ] == expected
    seeds, steps = np.array(PAIRS).T
    for dtype in (np.int64, np.uint64):
        found = draw(
            unforced_backend, repeated(FLAT, len(PAIRS)), None, seed=seeds.astype(dtype), step=steps
        )
        assert found.tolist() == expected


def test_a_negative_number_counts_in_twos_complement(unforced_backend):
    seeds = (-3, 2**64 - 3, np.uint64(2**64 - 3), np.array(-3, np.int32), np.array(-3, np.int8))
    tokens = {
        draw(unforced_backend, FLAT, None, seed=seed, step=np.array(9)).item() for seed in seeds
    }
    assert tokens == {first_word(-3, 9) >> 16}


def test_a_seed_goes_with_edits_and_leaves_the_global_generator_alone(unforced_backend):
    before = np.random.get_state()[2]
    found = draw(unforced_backend, FLAT, None, seed=np.array(5), history=np.array([1]))
    assert (found, np.random.get_state()[2]) == (first_word(5, 0) >> 16, before)


@pytest.mark.parametrize(
    ("uniform", "options", "error", "message"),
    [
        (0.5, {"seed": 1}, ValueError, "seed must not come with uniform"),
        (None, {"step": 1}, TypeError, "seed must be given with step"),
        (None, {"seed": 1.5}, (TypeError, ValueError), "seed must be"),
        (None, {"seed": 2**64}, ValueError, "seed must fit in 64 bits"),
        (None, {"seed": 1, "step": np.zeros(2)}, TypeError, "step must be"),
        (None, {"seed": np.zeros(3, int)}, ValueError, r"seed must have shape \[2\]"),
    ],
)
def test_bad_seeds_are_refused(default_backend, uniform, options, error, message):
    logits, out = np.zeros((2, 5), np.float32), guarded(2, np.int64)
    assert_refused(
        default_backend, error, message, rowfold.sample, logits, uniform, out=out, **options
    )
