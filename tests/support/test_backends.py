"""A forced strategy that the library refuses shows as a skip. A mock stands in for the planner."""

from types import SimpleNamespace
from unittest import mock

import pytest

import rowfold
from tests.support import backends

REFUSAL = "topk: strategy warp needs k of at most 32, got 33"


@pytest.fixture
def forced_calls(monkeypatch):
    monkeypatch.setattr(backends, "FORCED_CALLS", backends.ForcedCalls())
    return backends.FORCED_CALLS


def force_warp(forced_calls, *answers):
    plans = [SimpleNamespace(strategy=a) if isinstance(a, str) else a for a in answers]
    with mock.patch.object(rowfold, "plan", side_effect=plans), forced_calls.skipping_if_refused():
        for _ in plans:
            backends.Backend("cuda", strategy="warp")._forcing(rowfold.topk, (), {})


def test_a_refusal_is_a_skip_once_the_later_cases_have_run(forced_calls):
    with pytest.raises(pytest.skip.Exception, match=f"^1 forced .* and 2 passed. {REFUSAL}"):
        force_warp(forced_calls, ValueError(REFUSAL), "warp", "warp")


@pytest.mark.parametrize(
    ("answer", "error"), [("block", AssertionError), (ValueError("topk: k must"), ValueError)]
)
def test_a_refusal_hides_no_failure_of_a_later_case(forced_calls, answer, error):
    with pytest.raises(error):
        force_warp(forced_calls, ValueError(REFUSAL), answer)
