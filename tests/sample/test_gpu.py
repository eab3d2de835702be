"""Sampling in CUDA graphs, its launches and faults, and sizes that only a GPU has."""

import numpy as np
import pytest
import torch

import rowfold
from tests.sample.checks import KINDS, LONGEST, VOCABULARY, as_arrays, make_rows, rules_for
from tests.support.backends import require_gpu_memory
from tests.support.gpu_checks import assert_as_on_cpu, captured, replay_of

pytestmark = pytest.mark.usefixtures("gpu")


def random_arguments(rows, length, seed):
    """Each row is of a random kind, under a random rule."""
    rng, rules = np.random.default_rng(seed), rules_for(length)
    arrays = {
        "logits": make_rows(rng.choice(KINDS, rows), length, np.float32, rng),
        "uniform": rng.random(rows, np.float32),
        **as_arrays([rules[i] for i in rng.integers(len(rules), size=rows)]),
    }
    return {name: torch.tensor(array, device="cuda") for name, array in arrays.items()}


@pytest.mark.parametrize(("rows", "length"), [(300, 200), (150, 9000), (4, VOCABULARY)])
def test_a_graph_replays_with_new_logits_settings_and_uniforms(rows, length):
    staged = random_arguments(rows, length, 0)
    replay_and_compare = captured(rowfold.sample, **staged)
    for seed in range(1, 5):
        for name, tensor in random_arguments(rows, length, seed).items():
            staged[name].copy_(tensor)
        replay_and_compare()


def test_a_graph_replays_with_new_settings_without_dimensions():
    given = random_arguments(8, 50257, 0)
    top_k, top_p = torch.tensor(1, device="cuda"), torch.tensor(1.0, device="cuda")
    replay_and_compare = captured(
        rowfold.sample, given["logits"], given["uniform"], top_k=top_k, top_p=top_p
    )
    for k, p in [(50, 1.0), (0, 0.9), (20000, 0.5), (0, 1.0)]:
        top_k.fill_(k)
        top_p.fill_(p)
        replay_and_compare()


def test_a_graph_draws_new_uniforms_at_each_replay():
    logits = torch.zeros(64, 1000, device="cuda")
    replay, tokens = replay_of(rowfold.sample, logits)
    replay()
    first = tokens.clone()
    replay()
    assert not torch.equal(tokens, first)


def test_a_replay_reports_a_bad_setting_and_the_next_is_sound():
    logits, top_p = torch.zeros(3, 8, device="cuda"), torch.ones(3, device="cuda")
    replay, tokens = replay_of(rowfold.sample, logits, 1, top_p=top_p)
    top_p[1] = -1
    replay()
    with pytest.raises(ValueError, match=r"^sample: top_p must .* got -1 at position 1"):
        rowfold.check()
    assert tokens.tolist() == [7, -1, 7]
    top_p[1] = 0.5
    replay()
    rowfold.check()
    assert tokens.tolist() == [7, 3, 7]


def test_each_call_sees_all_that_the_last_one_wrote():
    """With dependent launch, each starts before the last has ended. Its tokens are the next k."""
    given = random_arguments(6, 50257, 0)

    def chain(logits, uniform):
        tokens = 0
        for _ in range(5):
            tokens = rowfold.sample(logits, uniform, top_k=tokens)
        return tokens

    replay_and_compare = captured(chain, given["logits"], given["uniform"])
    for _ in range(10):
        given["logits"].normal_()
        given["uniform"].uniform_()
        replay_and_compare()


@pytest.mark.parametrize(
    ("rows", "length"), [(1, 4), (1, VOCABULARY), (64, VOCABULARY), (4096, 32000), (2, LONGEST)]
)
def test_any_call_is_one_launch_without_a_workspace(rows, length):
    logits = torch.zeros(length, device="cuda").expand(rows, length)
    for rule in rules_for(length):
        plan = rowfold.plan(rowfold.sample, logits, return_logprob=True, **rule)
        assert (plan.launches, plan.workspace_bytes) == (1, 0)


def test_an_uncollected_fault_raises_at_the_next_call():
    logits = torch.zeros(2, 9, device="cuda")
    rowfold.sample(logits, torch.tensor([0.5, 1.5], device="cuda"))
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match=r"sample: uniform must .* got 1\.5 at position 1"):
        rowfold.sample(logits, 0.5)
    rowfold.check()


def test_a_setting_on_the_host_is_refused():
    with pytest.raises(ValueError, match=r"^sample: top_p must be on cuda:0 like logits, got cpu"):
        rowfold.sample(torch.zeros(2, 9, device="cuda"), top_p=torch.ones(2))


def test_element_offsets_past_2_to_the_32():
    require_gpu_memory(10)
    memory = torch.empty(2**32 + 50257, dtype=torch.bfloat16, device="cuda")
    logits = memory.as_strided((3, 50257), (2**31, 1)).normal_()
    for settings in ({"top_k": 50}, {"top_p": 0.9}):
        found = rowfold.sample(logits, 0.7, **settings)
        assert_as_on_cpu(found, rowfold.sample, logits.contiguous(), 0.7, **settings)
