"""Streams, graphs, faults and sizes that only a GPU has."""

import pytest
import torch

import rowfold
from tests.support.backends import require_gpu_memory
from tests.support.gpu_checks import assert_as_on_cpu, captured, replay_of

pytestmark = pytest.mark.usefixtures("gpu")


def normal(*shape, dtype=torch.float32):
    return torch.randn(
        shape, device="cuda", dtype=dtype, generator=torch.Generator("cuda").manual_seed(0)
    )


@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [(300, 200, 8), (300, 9000, 50), (2, 200000, 50), (1, 1 << 22, 50), (2, 60000, 30000)],
)
def test_a_graph_replays_with_new_data_and_lengths(rows, length, k):
    x, lengths = normal(rows, length), torch.full((rows,), length, device="cuda")
    replay_and_compare = captured(rowfold.topk, x, k, lengths=lengths)
    for shorter in (1, 3, length):
        x.copy_(x.roll(1) * -1)
        lengths.fill_(length // shorter)
        replay_and_compare()


def test_a_graph_replays_a_sort_of_whole_rows():
    x, graph = normal(3, 700001), torch.cuda.CUDAGraph()
    assert rowfold.plan(rowfold.topk, x, 600000).strategy == "radix"
    with torch.cuda.graph(graph):
        found = rowfold.topk(x, 600000)
    for _ in range(2):
        x.copy_(x.roll(1) * -1)
        graph.replay()
        assert_as_on_cpu(found, rowfold.topk, x, 600000)


def test_a_graph_replays_with_new_offsets():
    x, offsets = normal(400000), torch.zeros(41, dtype=torch.int32, device="cuda")
    replay_and_compare = captured(rowfold.topk, x, 7, offsets=offsets)
    for power in (1, 12):
        offsets.copy_(torch.linspace(0, 1, 41) ** power * len(x))
        replay_and_compare()


def test_each_call_sees_all_that_the_last_one_wrote():
    """With dependent launch, each starts before the last has ended."""
    x = normal(8, 300000)

    def narrow_down(x):
        for k in (40000, 5000, 600, 30, 4):
            x = rowfold.topk(x, k, order="any").values
        return x

    replay, found = replay_of(narrow_down, x)
    for _ in range(20):
        x.normal_()
        replay()
        assert torch.equal(found.sort(descending=True).values, x.topk(4).values)


def test_work_follows_pytorchs_current_stream():
    x = torch.zeros(5000, device="cuda")
    rowfold.topk(x, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x[77:78].fill_(1)
        assert rowfold.topk(x, 1).indices.item() == 77


def test_work_follows_cupys_current_stream():
    cupy = pytest.importorskip("cupy")
    x, stream = torch.zeros(5000, device="cuda"), torch.cuda.Stream()
    view = cupy.from_dlpack(x)
    rowfold.topk(view, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        x[77:78].fill_(1)
    with cupy.cuda.Stream.from_external(stream):
        assert rowfold.topk(view, 1).indices.get() == 77


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="row_k must be on cuda:0 like x, got cpu"):
        rowfold.topk(normal(2, 9), 1, row_k=torch.ones(2, dtype=torch.long))


def test_element_offsets_past_2_to_the_32():
    require_gpu_memory(10)
    x = torch.zeros(32769, 131072, dtype=torch.float16, device="cuda")
    x[-1] = normal(131072)
    for strategy in (None, "warp", "ragged"):
        with rowfold.options(strategy=strategy):
            values, indices = rowfold.topk(x, 9)
        assert_as_on_cpu((values[-1], indices[-1]), rowfold.topk, x[-1], 9)
    offsets = torch.tensor([x.numel() - 131072, x.numel()], device="cuda")
    assert torch.equal(rowfold.topk(x.view(-1), 9, offsets=offsets).indices[0], indices[-1])


@pytest.mark.parametrize(("strategy", "length"), [("pairs", 32), ("radix", 1 << 17)])
def test_bytes_past_2_to_the_32(strategy, length):
    require_gpu_memory(6)
    x = torch.zeros(2**32 // length + 1, length, dtype=torch.int8, device="cuda")
    x[-1] = normal(length) * 20
    with rowfold.options(strategy=strategy):
        values, indices = rowfold.topk(x, 2, index_dtype="int32")
    assert_as_on_cpu((values[-1], indices[-1].long()), rowfold.topk, x[-1], 2)
    assert indices[0].tolist() == [0, 1]


def test_the_longest_segment():
    require_gpu_memory(4)
    longest = 2**31 - 1
    x = torch.zeros(longest + 1, dtype=torch.uint8, device="cuda")[1:]
    x[longest - 2] = 1
    assert rowfold.topk(x, 3).indices.tolist() == [longest - 2, 0, 1]
    assert rowfold.topk(x, 3, ties="last").indices.tolist() == [
        longest - 2,
        longest - 1,
        longest - 3,
    ]
