"""Sampling from logits of every type, length, layout and extreme value, on every back end."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sample.checks import (
    KINDS,
    LONGEST,
    SAMPLE_BACKENDS,
    VOCABULARY,
    as_arrays,
    check,
    check_rules,
    each_type_on,
    make_row,
    make_rows,
    reachable,
    repeated,
    rules_for,
    tokens_at,
    types_for,
)
from tests.support import data
from tests.support.backends import fixture_over, guarded

backend = fixture_over(SAMPLE_BACKENDS)
each_type = each_type_on(SAMPLE_BACKENDS)


@each_type
def test_every_kind_of_row_in_every_type(backend, dtype):
    rows = make_rows(KINDS, 2503, dtype, np.random.default_rng(1))
    check_rules(backend, rows, draws=2, return_logprob=True)


@each_type
def test_rows_longer_than_any_list_in_every_type(backend, dtype):
    rows = make_rows(["peaked", "flat"], 33001, dtype, np.random.default_rng(2))
    check_rules(backend, rows, draws=1, return_logprob=True)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_row_longer_than_any_list(backend, kind):
    check_rules(backend, make_row(kind, 20011, np.float32, np.random.default_rng(3)), note=kind)


@pytest.mark.parametrize("edge", [2, 4, 8, 16, 32, 64, 128, 512, 1024, 2048, 4096, 8192, 32768])
def test_lengths_around_vectors_tiles_and_lists(backend, edge):
    """Rows are aligned, or misaligned among elements that would spoil them."""
    rng = np.random.default_rng(edge)
    for length in (edge - 1, edge, edge + 1):
        dtype = types_for(backend)[:2][-(length % 3 == 0)]
        row = make_row("normal", length, dtype, rng)
        row[[0, -1]] = 4  # so that either would be missed
        check_rules(backend, row, draws=1)
        check_rules(backend, data.surrounded(row, np.nan, lead=1 + length % 7), draws=2)


@pytest.mark.parametrize("kind", ["peaked", "rounded"])
def test_a_real_vocabulary(backend, kind):
    row = make_row(kind, VOCABULARY, types_for(backend)[:2][-1], np.random.default_rng(4))
    check_rules(backend, row, draws=2, return_logprob=True)


def test_the_longest_row(backend):
    row = make_row("normal", LONGEST, np.float32, np.random.default_rng(5))
    rules = [{}, {"top_k": 50}, {"top_k": 20000, "top_p": 0.9}, {"top_p": 0.9}]
    check_rules(backend, data.surrounded(row, np.nan), rules, draws=1)


def test_the_longest_row_may_be_all_equal(backend):
    """Its weights have the greatest sum that there is."""
    logits = repeated(np.ones(LONGEST, np.float32), 3)
    top_p, uniform = data.floats(1, 1, 0.75), data.floats(1, 0.5, 1)
    tokens, _ = check(backend, logits, uniform, top_p=top_p, return_logprob=True)
    assert tokens.tolist() == [LONGEST - 1, LONGEST // 2, LONGEST * 3 // 4 - 1]


def test_a_long_tail_of_unlikely_tokens_keeps_its_share(backend):
    """Each is 2^-25 as likely as the first, so a float32 running sum would lose them all."""
    row = np.full(VOCABULARY, -25 * np.log(2), np.float32)
    row[0] = 0
    first, middle = tokens_at(backend, row, [0.995, 0.998])
    assert first == 0
    assert VOCABULARY / 2 < middle < VOCABULARY * 0.6


@pytest.mark.parametrize("shape", [(3, 0), (0,), (0, 5), (2, 0, 5), (0, 0)], ids=str)
def test_sizes_of_zero(backend, shape):
    tokens, _ = check(backend, np.ones(shape, np.float32), 0.5, top_k=2, return_logprob=True)
    assert (tokens == -1).all()


@pytest.mark.parametrize("filler", [np.nan, 100.0])
@pytest.mark.parametrize("length", [5, 1021, 5003])
def test_nothing_beside_a_misaligned_row_is_read(backend, length, filler):
    """The odd pitch gives the rows every alignment."""
    for dtype in types_for(backend)[:2]:
        rows = make_rows(["normal"] * 8, length, dtype, np.random.default_rng(6))
        rules = [{}, {"temperature": 0}, {"top_k": 3}, {"top_k": length // 2, "top_p": 0.9}]
        check_rules(backend, data.surrounded(rows, filler, 1, 15), rules, 2, return_logprob=True)


@each_type
def test_strided_and_misaligned_rows_of_every_type(backend, dtype):
    rows = make_rows(["peaked", "normal"], 4500, dtype, np.random.default_rng(7))
    check_rules(backend, data.surrounded(rows, np.nan, lead=3), draws=2)
    check_rules(backend, np.asfortranarray(rows), draws=1)


def check_in_turn(backend, logits, **options):
    """The rows take the rules in turn."""
    shape = logits.shape[:-1]
    for name, values in as_arrays(rules_for(logits.shape[-1])).items():
        options[name] = np.resize(values, shape)
    return check(backend, logits, np.random.default_rng(8).random(shape, np.float32), **options)


@pytest.mark.parametrize("view", data.VIEWS.values(), ids=data.VIEWS)
def test_any_strides(backend, view):
    logits = data.make("normal", (64, 1280), np.float32, np.random.default_rng(9))
    check_in_turn(backend, view(logits), return_logprob=True)


@pytest.mark.parametrize("step", [3, -1, -2, 0])
def test_a_long_row_may_have_any_stride(backend, step):
    row = make_row("peaked", 60000, np.float32, np.random.default_rng(10))
    row = row[::step][:20000] if step else np.broadcast_to(row[:1], 20000)
    check_rules(backend, row, draws=2)


def test_the_outputs_may_be_strided_and_int32(backend):
    logits = data.make("normal", (3, 5, 90), np.float32, np.random.default_rng(11))
    out = guarded((5, 3), np.int32).T, guarded((3, 11), np.float32)[:, 1::2]
    check_in_turn(backend, logits, out=out, return_logprob=True)
    check_in_turn(backend, logits, out=guarded((3, 5), np.int64)[::-1, ::-1])


@each_type
@pytest.mark.parametrize("length", [3, 5003])
def test_a_row_with_a_nan_gives_no_token_and_disturbs_no_other(backend, dtype, length):
    rows = make_rows(["normal"] * 5, length, dtype, np.random.default_rng(12))
    rows[0, 0], rows[2, -1], rows[3, length // 2], rows[4] = np.nan, -np.nan, np.nan, np.nan
    rows[3, 0] = data.limits(dtype)[1]
    tokens, _ = check_rules(backend, rows, draws=1, return_logprob=True)
    assert (tokens[[0, 2, 3, 4]] == -1).all()
    assert (tokens[1] >= 0).all()


@pytest.mark.parametrize("length", [1, 70, 20011])
def test_a_row_with_nothing_above_minus_infinity_gives_no_token(backend, length):
    rows = np.full((3, length), -np.inf, np.float32)
    rows[1, -1] = np.finfo(np.float32).min
    tokens, _ = check_rules(backend, rows, draws=2, return_logprob=True)
    assert (tokens[::2] == -1).all()
    assert (tokens[1] == length - 1).all()


@pytest.mark.parametrize(("length", "count"), [(9, 1), (9, 4), (20011, 4), (20011, 9000)])
def test_infinite_tokens_share_all_the_probability(backend, length, count):
    rng = np.random.default_rng(13)
    row = make_row("normal", length, np.float32, rng)
    row[:2] = np.finfo(np.float32).max, -np.inf
    places = np.sort(rng.choice(np.arange(2, length), count, replace=False))
    row[places] = np.inf
    bins = np.array([0, count // 2, count - 1])
    assert tokens_at(backend, row, (bins + 0.5) / count, temperature=3e38) == places[bins].tolist()
    tokens, logprobs = check_rules(backend, row, return_logprob=True)
    assert np.isin(tokens, places).all()
    np.testing.assert_allclose(logprobs, -np.log(count), atol=1e-6)


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e4])
@pytest.mark.parametrize("allowed", [3, 200])
def test_a_masked_token_is_not_drawn_though_top_k_keeps_it(backend, mask, allowed):
    rng = np.random.default_rng(14)
    row, places = np.full(20011, mask, np.float32), rng.choice(20011, allowed, replace=False)
    row[places] = rng.standard_normal(allowed)
    assert np.isin(check_rules(backend, row, draws=2), places).all()


TEMPERATURES = [2.0**-126, 1e-30, 1e-3, 1e3, 1e30, 1e37, np.finfo(np.float32).max]


@each_type
def test_extreme_temperatures_on_logits_at_their_types_limits(backend, dtype):
    """Differences overflow the type, or are denormal."""
    rng, facts = np.random.default_rng(15), ml_dtypes.finfo(dtype)
    spread = rng.uniform(-1, 1, 1300)
    spread[:2] = -1, 1
    largest, least_normal = float(facts.max), float(facts.tiny)
    rows = [spread * largest, spread * least_normal, (spread / 8 - 0.875) * largest, spread]
    filters = [{}, {"top_k": 9, "min_p": 0.5}, {"top_k": 600, "top_p": 0.7}, {"top_p": 0.6}]
    rules = [{"temperature": t, **rule} for t in TEMPERATURES for rule in filters]
    check_rules(backend, np.stack(rows).astype(dtype), rules, draws=1, return_logprob=True)


def test_float64_logits_are_not_rounded_to_float32(unforced_backend):
    row = 1 + np.array([0, 2, 1]) * 2.0**-50
    assert reachable(unforced_backend, row, temperature=0) == {1}
    assert reachable(unforced_backend, row, top_k=2) == {1, 2}
    assert reachable(unforced_backend, row, top_p=0.5) == {1, 2}
    assert reachable(unforced_backend, row, temperature=2.0**-50, min_p=0.3) == {1, 2}
    noise = np.random.default_rng(16).standard_normal(20011)
    rows = np.stack([1e12 + noise, 1 + 1e-12 * noise, 1e300 * noise, 1e-300 * noise])
    check_rules(unforced_backend, rows, draws=1, return_logprob=True)


@st.composite
def problems(draw):
    """A seed, a length, and a kind and a rule for each row."""
    length = draw(st.one_of(st.integers(1, 70), st.integers(71, 2500), st.integers(2501, 12000)))
    rule = st.fixed_dictionaries(
        {},
        optional={
            "temperature": st.one_of(st.floats(0.125, 4), st.floats(0, 2.0**127, width=32)),
            "top_k": st.one_of(st.integers(-1, 70), st.integers(1, length + 1)),
            "top_p": st.one_of(st.floats(0, 1), st.floats(0.75, 1.125)),
            "min_p": st.one_of(st.floats(0, 1), st.floats(0, 0.01)),
        },
    )
    rows = draw(st.lists(st.tuples(st.sampled_from(KINDS), rule), min_size=1, max_size=5))
    return draw(st.integers(0, 2**32)), length, *zip(*rows, strict=True)


@settings(max_examples=60)
@given(problem=problems(), lead=st.integers(0, 9), return_logprob=st.booleans())
def test_any_combination_of_rows_and_settings(backend, problem, lead, return_logprob):
    seed, length, kinds, rules = problem
    rng, types = np.random.default_rng(seed), types_for(backend)
    rows = make_rows(kinds, length, types[seed % len(types)], rng)
    logits = repeated(data.surrounded(rows, np.nan, lead), 4)
    uniform = rng.random(logits.shape[:-1], np.float32)
    uniform[:, :2] = 0, 1
    options = {name: values.repeat(4).reshape(-1, 4) for name, values in as_arrays(rules).items()}
    check(backend, logits, uniform, return_logprob=return_logprob, note=kinds, **options)
