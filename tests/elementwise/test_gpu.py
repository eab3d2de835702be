"""Element-wise arithmetic and movement in CUDA graphs, their launches, and sizes past 2^32."""

import gc

import pytest
import torch

import rowfold
from tests.support.backends import require_gpu_memory
from tests.support.gpu_checks import captured, replay_of
from tests.support.libraries import zeros


def counting(*shape):
    """On the GPU, with no two elements alike."""
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device="cuda").view(shape)


@pytest.mark.parametrize("shape", [(), (1,), (4, 33)], ids=str)
def test_a_graph_replays_with_new_ids_and_rows(gpu, shape):
    table, ids = counting(100, 520), torch.zeros(shape, dtype=torch.int32, device=gpu)
    replay_and_compare = captured(rowfold.gather_rows, table, ids)
    torch.manual_seed(1)
    for _ in range(4):
        ids.copy_(torch.randint(-1, 100, shape))
        table += 1
        replay_and_compare()


def test_a_graph_advances_a_position_and_gathers_at_it(gpu):
    table, position = counting(20, 64), torch.tensor(2, device=gpu)

    def advance():
        rowfold.add(position, 1, out=position)
        return rowfold.gather_rows(table, position)

    replay, row = replay_of(advance)
    for expected in range(3, 8):
        replay()
        assert position.item() == expected
        assert torch.equal(row, table[expected])


def test_a_replay_reports_a_bad_id_and_the_next_is_sound(gpu):
    table, ids = counting(3, 4), torch.tensor([2, 0], device=gpu)
    replay, rows = replay_of(rowfold.gather_rows, table, ids)
    ids[1] = 3
    replay()
    with pytest.raises(ValueError, match=r"^gather_rows: ids must .* got 3 at position 1"):
        rowfold.check()
    assert rows.tolist() == [[8, 9, 10, 11], [0, 0, 0, 0]]
    ids[1] = 1
    replay()
    rowfold.check()
    assert rows.tolist() == [[8, 9, 10, 11], [4, 5, 6, 7]]


@pytest.mark.parametrize("count", [3, 450])
def test_a_graph_copies_blocks_after_the_lists_are_gone(gpu, count):
    x, out, decoy = counting(count, 4, 32), *torch.zeros(2, count, 4, 32, device=gpu)
    replay, _ = replay_of(rowfold.copy_blocks, [*x], [*out][::-1])
    gc.collect()
    rowfold.copy_blocks([*out], [*decoy])  # its tables take the place of those
    for _ in range(2):
        x += 1
        replay()
        assert torch.equal(out, x.flip(0))
    assert not decoy.any()


def test_each_call_sees_all_that_the_last_one_wrote(gpu):
    """With dependent launch, each starts before the last has ended, and reads rows from afar."""

    def chain(x, ids):
        for _ in range(4):
            x = rowfold.gather_rows(x, ids)
            x = rowfold.add(x, rowfold.gather_rows(x, 63))
            x, last = torch.empty_like(x), rowfold.convert(x, None, scale=0.5)
            rowfold.copy_blocks([*last][::-1], [*x])
            ids = rowfold.gather_rows(ids, ids)
        return x

    torch.manual_seed(2)
    x, ids = counting(64, 8192), torch.arange(64, device=gpu)
    replay_and_compare = captured(chain, x, ids)
    for _ in range(5):
        x.normal_()
        ids.copy_(torch.randperm(64))
        replay_and_compare()


@pytest.mark.parametrize("rows", [1, 4096])
def test_any_call_is_one_launch_without_a_workspace(gpu, rows):
    x = counting(rows, 1024)
    for function, second in [
        (rowfold.convert, "bfloat16"),
        (rowfold.add, x[0]),
        (rowfold.silu_mul, x),
        (rowfold.gather_rows, torch.zeros(rows, dtype=torch.int64, device=gpu)),
    ]:
        assert rowfold.plan(function, x, second) == ("rows", 0, 1)
    assert rowfold.plan(rowfold.add, x[:0], 1).launches == 0


@pytest.mark.parametrize(("count", "launches"), [(1, 1), (200, 1), (201, 2), (400, 2), (401, 3)])
def test_a_launch_copies_200_blocks(gpu, count, launches):
    x, out = counting(count, 64), torch.zeros(count, 64, device=gpu)
    assert rowfold.plan(rowfold.copy_blocks, [*x], [*out]) == ("rows", 0, launches)
    assert not out.any()


def test_arrays_on_the_host_are_refused(gpu):
    x, host = counting(2, 4), torch.zeros(2, 4)
    with pytest.raises(ValueError, match=r"^gather_rows: ids must be on cuda:0 like table"):
        rowfold.gather_rows(x, torch.tensor(1))
    with pytest.raises(ValueError, match=r"^add: b must be on cuda:0 like a, got cpu"):
        rowfold.add(x, torch.tensor(1.0))
    with pytest.raises(ValueError, match=r"^copy_blocks: destinations must be on cuda:0 like"):
        rowfold.copy_blocks([*x], [*host])
    with pytest.raises(ValueError, match=r"^copy_blocks: sources must all have the device .* 1$"):
        rowfold.copy_blocks([x[0], host[0]], [*torch.empty_like(x)])


def test_rows_past_element_2_to_the_31_and_2_to_the_32_are_gathered(device):
    table = zeros(device, 2**24 + 2, 256)
    table[2**23 + 1], table[-1] = 1, 2
    ids = torch.tensor([2**24 + 1, 1, 2**23 + 1], dtype=torch.int32, device=device)
    assert rowfold.gather_rows(table, ids).tolist() == [[2] * 256, [0] * 256, [1] * 256]
    assert rowfold.gather_rows(table, 2**24 + 1).tolist() == [2] * 256
    ids = torch.tensor([2**32 + 256, 256, 2**31 + 256], device=device)
    assert rowfold.gather_rows(table.view(-1), ids).tolist() == [2, 0, 1]


def test_rows_elements_and_blocks_may_lie_2_to_the_31_apart(device):
    x = zeros(device, 2**32 + 128).as_strided((3, 128), (2**31, 1))
    x[:, :64] = torch.tensor([[1], [2], [3]], dtype=torch.int8, device=device)
    rowfold.add(x[:, :64], 10, out=x[:, :64])
    rowfold.add(x[:, 0], 10, out=x[:, 0])
    rowfold.copy_blocks([*x[:, :64]], [*x[:, 64:]][::-1])
    assert x[:, 64:].tolist() == [[20 + row] + [10 + row] * 63 for row in (3, 2, 1)]


def test_each_of_over_2_to_the_32_elements_is_added_to_once(gpu):
    x = zeros(gpu, 2**32 + 1003)
    rowfold.add(x, 1, out=x)
    rowfold.add(x[1:-1], 2, out=x[1:-1])
    assert (x[0].item(), x[-1].item()) == (1, 1)
    assert (x[1:-1].min().item(), x[1:-1].max().item()) == (3, 3)


def test_a_conversion_may_write_past_2_to_the_32_bytes(gpu):
    require_gpu_memory(7)
    x = torch.ones(2**30 + 1003, dtype=torch.float16, device=gpu)
    x[-1003:] = counting(1003)
    found = rowfold.convert(x, "float32", scale=3)
    assert (found[:-1003].min().item(), found[:-1003].max().item()) == (3, 3)
    assert torch.equal(found[-1003:], 3 * counting(1003))
