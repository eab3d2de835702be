"""Matrix products too large for the CPU's tests, in CUDA graphs, and their strategies."""

from itertools import pairwise

import pytest
import torch

import rowfold
from tests.gemm.checks import GROUPED_STRATEGIES, LINEAR_STRATEGIES
from tests.support.gpu_checks import forcing, on_gpu, replay_of

pytestmark = pytest.mark.usefixtures("gpu")


def whole(*shape, dtype=torch.bfloat16):
    """Small whole numbers, whose sums are exact in any order."""
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    halves = torch.randint(0, 4, shape, generator=generator, device="cuda")
    return (2 * halves - 3).to(dtype)


def product(x, weight):
    return (x.double() @ weight.double().T).float()


def grouped_product(a, b, offsets):
    out = a.new_zeros(len(a), b.shape[1])
    for weight, (start, end) in zip(b, pairwise(offsets), strict=True):
        if 0 <= start <= end <= len(a):
            out[start:end] = product(a[start:end], weight)
    return out


def assert_winners(found, logits):
    assert torch.equal(found.values, logits.amax(-1))
    assert torch.equal(found.indices, logits.argmax(-1))


@pytest.mark.parametrize("strategy", [None, *(s for s in LINEAR_STRATEGIES if "bulk" in s)])
@pytest.mark.parametrize("rows", [2048, 4096, 4097, 7000])
def test_every_band_of_rows_is_made_once_and_the_last_may_be_short(strategy, rows):
    x, weight = whole(rows, 520), whole(600, 520)
    out = whole(rows, 600)
    expected = out + product(x, weight).bfloat16()
    with forcing(strategy):
        rowfold.linear(x, weight, residual=out, out=out)
    assert torch.equal(out, expected)


@pytest.mark.parametrize("strategy", [None, *LINEAR_STRATEGIES])
@pytest.mark.parametrize(
    ("rows", "columns", "depth"), [(1, 151936, 72), (17, 70001, 136), (2100, 8200, 328)]
)
def test_a_block_takes_several_tiles_in_turn(strategy, rows, columns, depth):
    x, weight, bias = whole(rows, depth), whole(columns, depth), whole(columns)
    with forcing(strategy):
        found, winners = rowfold.linear(x, weight, bias), rowfold.linear_argmax(x, weight)
    logits = product(x, weight)
    assert torch.equal(found, (logits + bias).bfloat16())
    assert_winners(winners, logits)


@pytest.mark.parametrize("strategy", [None, *GROUPED_STRATEGIES])
def test_a_block_takes_tiles_of_several_groups_in_turn(strategy):
    offsets = [7]
    for group in range(70):
        offsets.append(offsets[-1] + (0, 1, 129, 600, 31, 256, 0)[group % 7])
    a, b = whole(offsets[-1] + 300, 328), whole(70, 776, 328)
    with forcing(strategy):
        found = rowfold.grouped_gemm(a, b, on_gpu(offsets))
    assert torch.equal(found, grouped_product(a, b, offsets))


def test_a_block_takes_tiles_of_several_listed_matrices_in_turn():
    sizes = [(1 + 97 * group % 700, 1 + 211 * group % 900, 8 * group) for group in range(40)]
    a = [whole(rows, depth) for rows, _, depth in sizes]
    b = [whole(columns, depth) for _, columns, depth in sizes]
    for found, x, weight in zip(rowfold.grouped_gemm(a, b), a, b, strict=True):
        assert torch.equal(found, product(x, weight).bfloat16())


@pytest.mark.parametrize("strategy", [None, "stream", "tiles", "bulk", "bulk,splits=2"])
@pytest.mark.parametrize("rows", [1, 70])
def test_each_call_of_a_graph_sees_all_that_the_last_one_wrote(strategy, rows):
    """The product is the next call's x, and then a weight."""
    x, first, second = whole(rows, 512), whole(264, 512), whole(3000, 264)

    def chain():
        hidden = rowfold.linear(x, first)
        return rowfold.linear_argmax(hidden, second), rowfold.linear(second, hidden)

    with forcing(strategy):
        replay, (winners, transposed) = replay_of(chain)
    for _ in range(3):
        x.copy_(x.roll(1))
        replay()
        logits = product(product(x, first).bfloat16(), second)
        assert_winners(winners, logits)
        assert torch.equal(transposed, logits.T.bfloat16())


@pytest.mark.parametrize("strategy", [None, "tiles", "bulk"])
def test_a_graph_is_replayed_with_new_offsets_even_after_bad_ones(strategy):
    a, b, offsets = whole(600, 72), whole(4, 136, 72), on_gpu([0, 150, 300, 450, 600])
    with forcing(strategy):
        replay, found = replay_of(rowfold.grouped_gemm, a, b, offsets)
    for new in ([0, 0, 0, 600, 600], [0, 1, 2, 3, 601], [9, 10, 139, 396, 500], [5] * 5):
        offsets.copy_(on_gpu(new))
        replay()
        if new[-1] > len(a):
            with pytest.raises(ValueError, match=r"^grouped_gemm: offsets .* 601 at position 4"):
                rowfold.check()
        rowfold.check()
        assert torch.equal(found, grouped_product(a, b, new))


def test_a_graph_keeps_its_own_copy_of_the_lists():
    a, b = [whole(1 + group, 24) for group in range(30)], [*whole(30, 9, 24)]
    replay, found = replay_of(rowfold.grouped_gemm, a, b)
    rowfold.grouped_gemm(b, a)
    for matrix in a:
        matrix.neg_()
    replay()
    for result, x, weight in zip(found, a, b, strict=True):
        assert torch.equal(result, product(x, weight).bfloat16())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("most_rows", [40, 600])
def test_lists_of_many_tiles_mix_aligned_groups_with_others(dtype, most_rows):
    sizes = [(g * 97 % most_rows, 3000 + g * 88, g % 9 * 72 + (g % 7 == 0)) for g in range(40)]
    a = [whole(rows, depth).to(dtype) for rows, _, depth in sizes]
    b = [whole(columns, depth).to(dtype) for _, columns, depth in sizes]
    for result, x, weight in zip(rowfold.grouped_gemm(a, b), a, b, strict=True):
        assert torch.equal(result, product(x, weight).to(dtype))


@pytest.mark.parametrize("strategy", ["stream", "tiles", "bulk"])
def test_matrices_past_2_to_the_31_elements(strategy):
    small, count = whole(512, 512), 2**22 + 24
    large = small.repeat(count // 512 + 1, 1)[:count]
    large[-1] = 3 * small[1].sign()
    large[-1, 0] *= 2
    with forcing(strategy):
        wide = rowfold.linear(small[:3], large)
        assert torch.equal(wide[:, -40:], product(small[:3], large[-40:]).bfloat16())
        assert rowfold.linear_argmax(small[1], large).indices == count - 1
        tall = rowfold.linear(large, small)
        assert torch.equal(tall[-40:], product(large[-40:], small).bfloat16())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("rows", [1, 70])
def test_the_first_column_wins_among_thousands_of_ties_or_nans(dtype, rows):
    x, weight = whole(rows, 64, dtype=dtype), whole(1, 64, dtype=dtype).repeat(70001, 1)
    assert not rowfold.linear_argmax(x, weight).indices.any()
    weight[40000:] = torch.nan
    assert (rowfold.linear_argmax(x, weight).indices == 40000).all()


@pytest.mark.parametrize("rows", [1, 256, 4096])
def test_the_workspace_of_an_argmax_follows_the_rows_alone(rows):
    plan = rowfold.plan(rowfold.linear_argmax, whole(rows, 64), whole(151936, 64))
    assert plan.workspace_bytes <= 16 * rows + 256


@pytest.mark.parametrize(("groups", "launches"), [(24, 1), (25, 2)])
def test_a_launch_takes_24_listed_groups(groups, launches):
    a, b = [*whole(groups, 3, 24)], [*whole(groups, 9, 24)]
    assert rowfold.plan(rowfold.grouped_gemm, a, b).launches == launches


@pytest.mark.parametrize(
    "spoiled",
    [
        lambda x, weight: (x.float(), weight.float()),
        lambda x, weight: (x, weight.half()),
        lambda x, weight: (x, weight.T.contiguous().T),
        lambda x, weight: (x[:, 1:], weight[:, 1:]),
        lambda x, weight: (x[:, 1:].contiguous(), weight[:, :-1]),
        lambda x, weight: (x[:, :0], weight[:, :0]),
        lambda x, weight: (x.view(4, 8, 64)[:, :3], weight),
    ],
    ids=["float32", "mixed", "transposed", "misaligned", "odd pitch", "no depth", "unmerged"],
)
def test_bulk_refuses_what_it_cannot_copy(spoiled):
    with forcing("bulk"), pytest.raises(ValueError, match="strategy bulk needs"):
        rowfold.linear(*spoiled(whole(32, 64), whole(48, 64)))


def test_arrays_on_the_host_are_refused():
    a, b = whole(4, 8), whole(1, 3, 8)
    with pytest.raises(ValueError, match=r"^linear: weight must be on cuda:0 like x, got cpu"):
        rowfold.linear(a, b[0].cpu())
    with pytest.raises(ValueError, match=r"^grouped_gemm: offsets must be on cuda:0 like a"):
        rowfold.grouped_gemm(a, b, torch.tensor([0, 4]))
    with pytest.raises(ValueError, match=r"^grouped_gemm: b must be on cuda:0 like a, got cpu"):
        rowfold.grouped_gemm([a], [b[0].cpu()])
    with pytest.raises(
        ValueError, match=r"^grouped_gemm: b must all have the device .* position 1"
    ):
        rowfold.grouped_gemm([a, a], [b[0], b[0].cpu()])
