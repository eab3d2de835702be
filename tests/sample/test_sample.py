"""What each of sampling's settings keeps and which token is drawn, on every back end."""

import numpy as np
import pytest
from scipy import stats

from tests.sample.checks import (
    SAMPLE_BACKENDS,
    VOCABULARY,
    as_arrays,
    check,
    check_rules,
    draw,
    make_row,
    make_rows,
    reachable,
    repeated,
    tokens_at,
)
from tests.sample.reference import TOLERANCE, Filtered, Row
from tests.support.backends import fixture_over
from tests.support.data import floats

backend = fixture_over(SAMPLE_BACKENDS)

FOUR = np.log(floats(0.5, 0.3, 0.15, 0.05))
FLATTENING = 1e30  #: a temperature at which ordinary logits are equally likely


def scattered(logits, length, filler=-np.inf):
    """The logits spread from end to end of a longer row, and their places."""
    places = np.linspace(0, length - 1, len(logits)).astype(int)
    row = np.full(length, filler, np.float32)
    row[places] = logits
    return row, places


def test_the_reference_allows_what_is_within_the_tolerance_and_no_more():
    def allowed(uniform, **settings):
        right = Filtered(Row(FOUR), **settings).allows(np.float32([uniform] * 6), np.arange(-1, 5))
        return (np.flatnonzero(right) - 1).tolist()

    steps = [-1.1e-5, -0.9e-5, 0.9e-5, 1.1e-5]
    assert [allowed(0.5 + step) for step in steps] == [[0], [0, 1], [0, 1], [1]]
    assert [allowed(1, top_p=0.8 + step) for step in steps] == [[1], [1, 2], [1, 2], [2]]
    assert [allowed(1, min_p=0.3 + step) for step in steps] == [[2], [1, 2], [1, 2], [1]]


def test_the_token_is_the_first_whose_running_probability_exceeds_the_uniform(backend):
    assert tokens_at(backend, FOUR, [0, 0.49, 0.51, 0.96, 1]) == [0, 0, 1, 3, 3]


def test_the_draw_walks_in_index_order_not_by_rank(backend):
    uniforms = [0, 0.04, 0.06, 0.49, 0.51, 1]
    assert tokens_at(backend, FOUR[::-1].copy(), uniforms) == [0, 0, 1, 2, 3, 3]
    assert tokens_at(backend, FOUR[::-1].copy(), [0, 0.37, 0.38, 1], top_k=2) == [2, 2, 3, 3]


@pytest.mark.parametrize("length", [4, 16384])
def test_a_uniform_on_an_edge_draws_the_token_after_it(backend, length):
    edges, row = np.arange(1, 4) * length // 4, np.zeros(length, np.float32)
    uniforms = np.float32(edges / length)
    assert tokens_at(backend, row, uniforms) == edges.tolist()
    assert tokens_at(backend, row, np.nextafter(uniforms, 0)) == (edges - 1).tolist()


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        pytest.param({"top_k": 2, "top_p": 0.6}, 1, id="top_p renormalises what top_k left"),
        pytest.param({"top_p": 0.82, "min_p": 0.2}, 3, id="top_p comes before min_p"),
        pytest.param({"temperature": 0.5, "top_p": 0.6}, 1, id="temperature comes before top_p"),
        pytest.param({"temperature": 2, "min_p": 0.5}, 3, id="temperature comes before min_p"),
        pytest.param({"top_k": 3, "min_p": 0.5}, 2, id="min_p cuts what top_k left"),
        pytest.param({"top_k": 2, "min_p": 0.01}, 2, id="min_p restores nothing"),
        pytest.param({"top_k": 3}, 3, id="top_k keeps k"),
        pytest.param({"top_k": -1}, 4, id="a negative top_k is off"),
        pytest.param({"top_k": -(2**63)}, 4, id="the lowest top_k is off"),
        pytest.param({"top_k": 4}, 4, id="top_k may be the length"),
        pytest.param({"top_k": 2**32 + 1}, 4, id="top_k is not cut to 32 bits"),
        pytest.param({"top_p": 0.51}, 2, id="top_p keeps the token that crosses it"),
        pytest.param({"top_p": 0.49}, 1, id="top_p keeps no more"),
        pytest.param({"top_p": 0}, 1, id="a top_p of 0 keeps one"),
        pytest.param({"top_p": 1e-45}, 1, id="a denormal top_p keeps one"),
        pytest.param({"top_p": 1 - 2**-24}, 4, id="top_p may be just under 1"),
        pytest.param({"top_p": np.inf}, 4, id="top_p is off above 1"),
        pytest.param({"min_p": 0.29}, 3, id="min_p is relative to the best"),
        pytest.param({"min_p": 1}, 1, id="a min_p of 1 keeps the best"),
        pytest.param({"min_p": 1e-45}, 4, id="a denormal min_p keeps all"),
        pytest.param({"top_p": -0.0, "min_p": -0.0}, 1, id="minus zero is zero"),
    ],
)
def test_the_settings_apply_in_order(backend, settings, kept):
    """On the four tokens alone, and worst first among thousands that cannot be drawn."""
    assert reachable(backend, FOUR, **settings) == set(range(kept))
    row, places = scattered(FOUR[::-1], 9001)
    found = tokens_at(backend, row, np.linspace(0, 1, 26), **settings)
    assert set(found) == set(places[-kept:])


@pytest.mark.parametrize(
    "settings", [{"top_k": 1}, {"temperature": 0}, {"top_p": 0.4}], ids=lambda s: next(iter(s))
)
def test_tokens_rank_by_logit_though_their_probabilities_round_alike(backend, settings):
    assert reachable(backend, floats(0, 1e-8), **settings) == {1}
    row, places = scattered(floats(0, 1e-45), 9001)
    assert tokens_at(backend, row, [0, 0.5, 1], **settings) == [places[1]] * 3


def test_a_token_of_probability_zero_is_never_drawn(backend):
    assert tokens_at(backend, floats(-np.inf, 0), [0, 1]) == [1, 1]
    assert tokens_at(backend, floats(0, -np.inf), [0, 1]) == [0, 0]
    row = floats(-np.inf, 0, -np.inf, 0, -np.inf)
    for settings in ({}, {"top_k": 4}, {"temperature": 3e38}, {"top_p": 1 - 2**-24}):
        assert tokens_at(backend, row, [-0.0, 0, 0.5, 1], **settings) == [1, 1, 3, 3]


@pytest.mark.parametrize("length", [3, 9001])
def test_the_ends_draw_tokens_as_unlikely_as_2_to_the_minus_40(backend, length):
    row, places = scattered(floats(-27.7, 0, -27.7), length)
    for settings in ({}, {"top_k": 3}, {"top_k": 5000}):
        assert tokens_at(backend, row, [0, 1e-9, 1], **settings) == places.tolist()


@pytest.mark.parametrize("temperature", [0, -0.0, 1e-45, 2.0**-127, 1e-300])
def test_a_temperature_under_the_least_normal_gives_the_first_greatest(backend, temperature):
    for length in (5, 9001):
        row, places = scattered(floats(1, 3, 2, 3, 3), length, filler=2.5)
        found = tokens_at(backend, row, [0, 0.6, 1], temperature=temperature, top_k=4, top_p=0.9)
        assert found == [places[1]] * 3


def test_the_least_normal_temperature_shares_among_the_greatest(backend):
    assert reachable(backend, floats(1, 3, 2, 3, 3), temperature=2.0**-126) == {1, 3, 4}


def test_ties_go_to_the_earlier_position(backend):
    row = floats(2, 3, 2, 3, 2, 1)
    assert reachable(backend, row, top_k=1) == {1}
    assert reachable(backend, row, top_k=3) == {0, 1, 3}
    assert reachable(backend, row, top_p=0.8) == {0, 1, 2, 3}
    assert reachable(backend, row, min_p=0.3) == {0, 1, 2, 3, 4}
    assert reachable(backend, row, min_p=1) == {1, 3}


@pytest.mark.parametrize("length", [6, 9000])
def test_the_two_zeros_tie(backend, length):
    row = np.resize(floats(-0.0, 0.0, -1), length)
    assert tokens_at(backend, row, [1], temperature=0) == [0]
    assert tokens_at(backend, row, [0, 0.5, 1], top_k=3) == [0, 1, 3]
    assert tokens_at(backend, row, [0, 1], top_p=1.5 / length) == [0, 1]


@pytest.mark.parametrize("kind", ["normal", "rounded", "narrow", "blocks", "bunched"])
def test_top_k_keeps_exactly_k(backend, kind):
    """The k tokens are equally likely, so one more or fewer moves the later bins."""
    row = make_row(kind, 33001, np.float32, np.random.default_rng(1))
    ranking = Row(row).ranking
    for k in (2, 31, 33, 50, 65, 1000, 4097, 20000):
        kept = np.sort(ranking[:k])
        bins = np.array([0, k // 2, k - 1, np.searchsorted(kept, ranking[k - 1])])
        found = tokens_at(backend, row, (bins + 0.5) / k, top_k=k, temperature=FLATTENING)
        assert found == kept[bins].tolist(), k


@pytest.mark.parametrize("length", [40, 3001, VOCABULARY])
def test_top_k_keeps_the_first_k_of_an_equal_row(backend, length):
    top_k = np.array([1, 2, 33, length // 3, length // 2 + 1, length - 1, length])
    logits = repeated(np.full(length, -7.25, np.float32), len(top_k))
    assert check(backend, logits, 1, top_k=top_k).tolist() == (top_k - 1).tolist()


@pytest.mark.parametrize("ties", [10, 700, 12000])
@pytest.mark.parametrize("top_k", ["off", "all the ties", "half the ties"])
def test_top_p_cuts_inside_a_run_of_ties(backend, ties, top_k):
    """The first token is the best, and then every third ties, so 1 draws the last tie kept."""
    row = np.full(3 * ties + 1, -np.inf, np.float32)
    row[0], row[3::3] = np.log(4), 0
    left = ties // 2 if top_k == "half the ties" else ties
    wanted = np.array([1, 2, left // 2, left - 1, left])
    top_p = np.float32((4 + wanted - 0.5) / (4 + left))
    k = 0 if top_k == "off" else 1 + left
    found = check(backend, repeated(row, len(wanted)), 1, top_k=k, top_p=top_p)
    assert found.tolist() == (3 * wanted).tolist()


def test_a_nucleus_that_just_reaches_top_p_is_complete(backend):
    """These probabilities are exact, so no tolerance is needed."""
    for length in (8, 8192):
        found = tokens_at(backend, np.zeros(length, np.float32), [1], top_p=0.25)
        assert found == [length // 4 - 1]


def test_one_batch_mixes_greedy_rows_small_and_large_k_top_p_and_no_filter(backend):
    rng = np.random.default_rng(2)
    rules = [{"temperature": 0}, {"top_k": 50}, {"top_k": 20000}, {"top_p": 0.9}, {}] * 2
    logits = make_rows(["peaked"] * 5 + ["normal"] * 5, VOCABULARY, np.float32, rng)
    tokens = check(backend, logits, rng.random(10, np.float32), **as_arrays(rules))
    assert tokens[::5].tolist() == logits[::5].argmax(-1).tolist()


def test_a_nucleus_may_be_most_of_the_vocabulary(backend):
    rows = make_rows(["flat", "narrow"], VOCABULARY, np.float32, np.random.default_rng(3))
    check_rules(backend, rows, [{"top_p": 0.95}, {"top_p": 0.5, "top_k": VOCABULARY - 1}])


def test_logprobs_are_of_the_raw_logits_whatever_the_settings(backend):
    rules = [{}, {"temperature": 0}, {"temperature": 3}, {"top_k": 2}, {"top_p": 0.6, "min_p": 0.1}]
    tokens, logprobs = check_rules(backend, FOUR + 100, rules, return_logprob=True)
    assert tokens[:, -1].tolist() == [3, 0, 3, 1, 1]
    np.testing.assert_allclose(logprobs, FOUR[tokens], rtol=0, atol=TOLERANCE)


def test_a_logprob_is_finite_where_its_probability_underflows(backend):
    row = floats(0, -5000)
    token, logprob = check(backend, row, 1, temperature=1000, return_logprob=True)
    assert (token, logprob) == (1, -5000)


SHAPING = [{}, {"temperature": 0.6, "top_k": 20}, {"top_p": 0.9}, {"temperature": 2, "min_p": 0.1}]


@pytest.mark.parametrize("settings", SHAPING, ids=str)
@pytest.mark.parametrize(("length", "draws"), [(40, 2**17), (1500, 2**12)])
def test_evenly_spaced_uniforms_give_float64s_distribution(backend, settings, length, draws):
    row = make_row("normal", length, np.float32, np.random.default_rng(4)) * 2
    uniforms = np.float32((np.arange(draws) + 0.5) / draws)
    counts = np.bincount(draw(backend, repeated(row, draws), uniforms, **settings))
    expected = Filtered(Row(row), **settings)
    assert expected.fewest == expected.most, "the cut is too close to call"
    assert (expected.probabilities[np.flatnonzero(counts)] > 0).all()
    deviations = np.cumsum(counts) / draws - expected.edges[1 : len(counts) + 1]
    assert abs(deviations).max() <= 0.5 / draws + TOLERANCE


@pytest.mark.parametrize("settings", SHAPING, ids=str)
def test_random_uniforms_pass_a_chi_square_test(backend, settings):
    rng, draws = np.random.default_rng(5), 50000
    row = make_row("normal", 70, np.float32, rng)
    tokens = draw(backend, repeated(row, draws), rng.random(draws, np.float32), **settings)
    expected = Filtered(Row(row), **settings).probabilities * draws
    counts = np.bincount(tokens, minlength=len(expected))
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 0.001
