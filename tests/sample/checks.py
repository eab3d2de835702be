"""Logits and settings that strain sampling, and a comparison of any back end with the reference."""

from collections import defaultdict

import ml_dtypes
import numpy as np
import pytest

import rowfold
from tests.sample.reference import DEFAULTS, TOLERANCE, Filtered, Row
from tests.support import data
from tests.support.backends import OLDER_GPUS, UNFORCED, Backend, forced, guarded
from tests.support.checks import describe, run

# Tiny lists overflow, which sends ordinary rows down the paths that heavy ties take.
SAMPLE_BACKENDS = [
    *UNFORCED,
    *forced("block", "cluster,blocks=3"),
    *forced("block,threads=128,capacity=32", "cluster,blocks=2,threads=128,capacity=64"),
    *OLDER_GPUS,
]


PORTABLE = Backend("cpu", "portable")
VOCABULARY, LONGEST = 151936, 2**20

KINDS = [*data.KINDS, "peaked", "flat", "rounded", "masked", "outliers", "bunched", "periodic"]


def types_for(backend):
    """A GPU compiles a kernel for each type, and an older one again."""
    return data.FLOATS[: 6 if backend in UNFORCED else 1 if backend in OLDER_GPUS else 2]


def each_type_on(backends):
    """Gives a test `backend` and `dtype`."""
    pairs = [(backend, dtype) for backend in backends for dtype in types_for(backend)]
    return pytest.mark.parametrize(("backend", "dtype"), pairs, indirect=["backend"], ids=str)


def make_row(kind, length, dtype, rng):
    """Logits without a NaN, which would leave nothing to draw."""
    if kind in data.KINDS:
        row = data.make(kind, length, dtype, rng)
        with np.errstate(invalid="ignore"):
            row[row != row] = 0
        return row
    row = rng.standard_normal(length) * {"peaked": 4, "flat": 0.01}.get(kind, 2)
    if kind == "rounded":
        row = row.round()
    elif kind == "masked":  # as by a grammar
        row[rng.permutation(length)[length // 300 + 2 :]] = data.limits(np.dtype(dtype))[0]
    elif kind == "outliers":  # they stretch the range until all the rest share a bucket
        row[rng.random(length) < 0.2] = ml_dtypes.finfo(dtype).min
    elif kind == "bunched":  # a sample of the row sees too few of the best, or too many
        row[rng.integers(length) :][: length // 500 + 60] += 9
    elif kind == "periodic":
        row[rng.integers(2) :: rng.choice([2, 32, 256])] += 9
    return row.astype(dtype)


def make_rows(kinds, length, dtype, rng):
    return np.stack([make_row(kind, length, dtype, rng) for kind in kinds])


def rules_for(length):
    """Settings that between them take every path through a row of this length."""
    many = min(20000, length // 3 + 1)
    return [
        {},
        {"temperature": 0},
        {"top_k": min(50, length // 2)},
        {"top_k": min(12, length - 1), "top_p": 0.8, "temperature": 1.5},
        {"top_k": length // 150 + 2, "min_p": 0.1},
        {"top_k": many},
        {"top_k": many, "top_p": 0.9, "min_p": 0.001, "temperature": 0.7},
        {"top_p": 0.9},
        {"top_p": 0.2, "temperature": 3},
        {"top_p": 0.999, "temperature": 0.4},
        {"min_p": 0.05},
    ]


def as_arrays(rules):
    """For each setting, an array of the values that the rules give it."""
    return {
        name: np.array([rule.get(name, off) for rule in rules], "i8" if name == "top_k" else "f4")
        for name, off in DEFAULTS.items()
    }


def repeated(rows, *shape):
    """A view, [..., *shape, length], in which each row is there many times."""
    spread = rows[(..., *[None] * len(shape), slice(None))]
    return np.broadcast_to(spread, (*rows.shape[:-1], *shape, rows.shape[-1]))


def draw(backend, logits, uniform, *, index_dtype=np.int64, out=None, fault=None, **options):
    """Returns what the back end wrote into guarded outputs."""
    if out is None:
        out = guarded(logits.shape[:-1], index_dtype)
        out = (out, guarded(out.shape, np.float32)) if options.get("return_logprob") else out
    run(backend, rowfold.sample, logits, uniform, out=out, fault=fault, **options)
    return out


def assert_allowed(logits, uniform, tokens, logprobs, settings, case):
    """Rows at one address are sorted once, and filtered once for each rule."""

    def each(value, dtype):
        with np.errstate(over="ignore"):
            return np.broadcast_to(np.asarray(value).astype(dtype), tokens.shape).ravel()

    columns = [
        each(settings.get(name, off), "i8" if name == "top_k" else "f4").tolist()
        for name, off in DEFAULTS.items()
    ]
    places = list(np.ndindex(tokens.shape))
    groups = defaultdict(lambda: defaultdict(list))
    for i, (place, *rule) in enumerate(zip(places, *columns, strict=True)):
        first = tuple(at if step else 0 for at, step in zip(place, logits.strides, strict=False))
        groups[first][tuple(rule)].append(i)

    uniforms, tokens = each(uniform, "f4"), tokens.ravel()
    expected_logprobs = np.full(len(tokens), np.nan)
    for first, rules in groups.items():
        row = Row(logits[first])
        for rule, members in rules.items():
            found = tokens[members]
            right = Filtered(row, *rule).allows(uniforms[members], found) if row.can_draw else None
            for i in np.compress(found != -1 if right is None else ~right, members):
                pytest.fail(
                    f"row {places[i]} gave token {tokens[i]} for uniform {uniforms[i]!r} and "
                    f"{dict(zip(DEFAULTS, rule, strict=True))}: {case}"
                )
            if row.can_draw and logprobs is not None:
                expected_logprobs[members] = row.log_softmax[found]
    if logprobs is not None:
        with np.errstate(over="ignore"):
            expected = expected_logprobs.astype(np.float32)
        np.testing.assert_allclose(logprobs.ravel(), expected, 2.0**-23, TOLERANCE, err_msg=case)


def assert_same_tokens(found, expected, uniform, settings, case):
    wrong = np.argwhere(np.atleast_1d(found != expected))
    if len(wrong):
        at = tuple(wrong[0].tolist())[: found.ndim]
        given = {"uniform": uniform, **settings}
        given = {name: np.broadcast_to(v, found.shape)[at].item() for name, v in given.items()}
        pytest.fail(
            f"{len(wrong)} of {found.size} tokens differ from the portable CPU's. The first, at "
            f"{at}, is {found[at]}, not {expected[at]}, for {given}: {case}"
        )


def check(backend, logits, uniform, *, note="", **options):
    """Asserts that the reference allows the tokens, and that they are the portable CPU's."""
    out = draw(backend, logits, uniform, **options)
    tokens, logprobs = out if isinstance(out, tuple) else (out, None)
    settings = {name: value for name, value in options.items() if name in DEFAULTS}
    case = f"{note} sample({describe(logits, uniform, **settings)})"
    assert_allowed(logits, uniform, tokens, logprobs, settings, case)
    if backend != PORTABLE:
        expected = draw(PORTABLE, logits, uniform, **settings)
        assert_same_tokens(tokens, expected, uniform, settings, case)
    return out


def check_rules(backend, rows, rules=None, draws=3, **options):
    """Checks every row under every rule, in one batch, [..., rule, draw]. The uniforms are random,
    but with several draws the last has 1."""
    rules = rules or rules_for(rows.shape[-1])
    logits = repeated(rows, len(rules), draws)
    uniform = np.random.default_rng(rows.size).random(logits.shape[:-1], np.float32)
    uniform[..., max(draws - 1, 1) :] = 1
    for name, values in as_arrays(rules).items():
        options[name] = np.broadcast_to(values[:, None], uniform.shape)
    return check(backend, logits, uniform, **options)


def tokens_at(backend, row, uniforms, **settings):
    """The checked tokens that one row gives for each of the uniforms."""
    return check(backend, repeated(row, len(uniforms)), np.float32(uniforms), **settings).tolist()


def reachable(backend, row, **settings):
    """The tokens that an even sweep of uniforms draws."""
    return set(tokens_at(backend, row, np.linspace(0, 1, 201), **settings))
