"""What the GPU's own tests share: forced strategies, CUDA graphs, and comparisons with the CPU."""

import pytest
import torch

import rowfold
from tests.support.backends import each_of


def on_gpu(values):
    return torch.tensor(values, device="cuda")


def has_bulk():
    return "sm_90" in rowfold.device_info("cuda").instruction_set


def forcing(strategy):
    if "bulk" in str(strategy) and not has_bulk():
        pytest.skip("bulk needs sm_90")
    return rowfold.options(strategy=strategy)


def replay_of(function, *args, **options):
    """A function that replays the call, and the call's results, which each replay rewrites."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = function(*args, **options)
    return graph.replay, results


def assert_as_on_cpu(found, function, *args, **options):
    def moved(value):
        return value.cpu() if torch.is_tensor(value) else value

    expected = function(*map(moved, args), **{name: moved(v) for name, v in options.items()})
    for array, wanted in zip(each_of(found), each_of(expected), strict=True):
        assert torch.equal(array.cpu(), wanted)


def captured(function, *args, **options):
    """A function that replays the call, and asserts that it gives what the CPU does now."""
    replay, found = replay_of(function, *args, **options)

    def replay_and_compare():
        replay()
        assert_as_on_cpu(found, function, *args, **options)

    return replay_and_compare
