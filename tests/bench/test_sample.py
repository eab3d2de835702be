"""The benchmark's sampling: its reference, its peer and every row, small and on the CPU."""

import math
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from bench.peers.sample import eager
from bench.references.sample import Controls, Problem
from bench.workload import Settings, WrongResultError
from bench.workloads import sample
from tests.bench.rows import run_once

PROBABILITIES = [0.15, 0.5, 0.05, 0.3]
ROWS = [row.name for row in sample.workloads(Settings())]


def problem_of(uniform, probabilities=PROBABILITIES, **controls):
    logits = torch.tensor([probabilities]).log()
    return Problem(logits, torch.tensor([uniform]), Controls(**controls))


def accepted(check):
    """Return the tokens that pass, of all in the row and one beyond each end."""

    def passes(token):
        try:
            check(torch.tensor([token]))
        except WrongResultError:
            return False
        return True

    return set(filter(passes, range(-1, len(PROBABILITIES) + 1)))


@pytest.mark.parametrize(
    ("uniform", "controls", "tokens"),
    [
        (0.0, {}, {0}),
        (0.14998, {}, {0}),
        (0.15, {}, {0, 1}),
        (0.15002, {}, {1}),
        (1.0, {}, {3}),
        (0.0, {"temperature": 0.0}, {1}),
        (0.63, {"top_k": 2}, {3}),
        (0.99, {"top_k": 2, "top_p": 0.6}, {1}),
        (0.99, {"temperature": 0.5, "top_p": 0.6}, {1}),
        (0.99, {"top_p": 0.0}, {1}),
        (0.0, {"top_p": 0.79998}, {1}),
        (0.0, {"top_p": 0.8}, {0, 1}),
        (0.65, {"top_p": 0.8}, {1, 3}),
        (0.0, {"top_p": 0.80002}, {0}),
        (0.0, {"min_p": 0.29998}, {0}),
        (0.0, {"min_p": 0.3}, {0, 1}),
        (0.0, {"min_p": 0.30002}, {1}),
    ],
    ids=str,
)
def test_the_check_accepts_only_draws_within_the_tolerance(uniform, controls, tokens):
    assert accepted(problem_of(uniform, **controls).check_draw) == tokens


def test_a_cut_among_ties_keeps_the_earlier_tokens():
    assert accepted(problem_of(1.0, [0.25] * 4, top_k=3).check_draw) == {2}
    assert accepted(problem_of(1.0, [0.25] * 4, top_p=0.4).check_draw) == {1}


def test_the_peer_may_draw_any_token_that_is_kept():
    assert accepted(eager(problem_of(0.0, top_p=0.7), False).check) == {1, 3}


@pytest.mark.parametrize("wrong", [math.log(0.5) + 1e-3, math.nan])
def test_a_logprob_is_of_the_raw_logits(wrong):
    problem, token = problem_of(0.0, temperature=0.5, top_k=1), torch.tensor([1])
    problem.check_logprobs(token, torch.tensor([math.log(0.5)]))
    with pytest.raises(WrongResultError):
        problem.check_logprobs(token, torch.tensor([wrong]))


@pytest.mark.parametrize(
    ("controls", "weights"),
    [
        ({"top_p": 0.9}, [15, 50, 0, 30]),
        ({"top_k": 2}, [0, 5, 0, 3]),
        ({"min_p": 0.5}, [0, 5, 0, 3]),
    ],
    ids=str,
)
def test_the_peer_draws_in_proportion(controls, weights):
    draws = 20000
    logits = torch.tensor(PROBABILITIES).log().repeat(draws, 1)
    problem = Problem(logits, torch.arange(draws) / draws, Controls(**controls))
    counts = eager(problem, False).run(logits).bincount()
    assert (counts / draws).tolist() == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)


@pytest.mark.parametrize("name", ROWS)
def test_a_row_runs(name, monkeypatch, tmp_path):
    full_size = sample.workload

    def small(name, case, target):
        case = replace(case, rows=min(case.rows, 6), length=min(case.length, 30000), device="cpu")
        return full_size(name, case, target)

    monkeypatch.setattr(sample, "workload", small)
    path = tmp_path / "logits.npy"
    np.save(path, np.random.default_rng(0).normal(-100, 4, (3, 500)).astype(np.float32))
    (row,) = (row for row in sample.workloads(Settings(logits=path)) if row.name == name)
    run_once(row)
