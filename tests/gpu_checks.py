"""Compares what a GPU gives, at once or from a graph, with what the CPU does."""

import torch

from backends import each_of


def assert_as_on_cpu(found, function, *args, **options):
    def moved(value):
        return value.cpu() if torch.is_tensor(value) else value

    expected = function(*map(moved, args), **{name: moved(v) for name, v in options.items()})
    for array, wanted in zip(each_of(found), each_of(expected), strict=True):
        assert torch.equal(array.cpu(), wanted)


def captured(function, *args, **options):
    """A function that replays the call, and asserts that it gives what the CPU does now."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = function(*args, **options)

    def replay_and_compare():
        graph.replay()
        assert_as_on_cpu(found, function, *args, **options)

    return replay_and_compare
