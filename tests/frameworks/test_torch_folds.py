"""PyTorch's autograd and compiler on the reductions and aggregation."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import rowfold
from tests.frameworks.test_torch import compiles_numpy_scalars, normal

OPS = ["max", "min", "sum", "mean"]
MASK = [[True, False, True, True], [False] * 4, [True, True, False, True]]
SEGMENTS = {
    "rows": ((2, 3, 4), {}),
    "one row": ((5,), {}),
    "no elements": ((2, 0), {}),
    "axis and mask": ((3, 4), {"axis": 0, "mask": MASK}),
    "starts": ((3, 4), {"starts": [0, 4, 2]}),
    "lengths": ((4, 3), {"lengths": [0, 4, 2], "axis": 0}),
    "windows and mask": ((3, 4), {"starts": [1, 0, 1], "lengths": [3, 2, 1], "mask": MASK}),
    "offsets": ((9,), {"offsets": [1, 3, 3, 8]}),
    "offsets and mask": ((4,), {"offsets": [0, 1, 2, 4], "mask": MASK[0]}),
    "no segments": ((4,), {"offsets": [2]}),
}

# Destination 1 has no edges, source 4 sends nothing, and the first and last edges are in no row.
ROW_PTR, COL_IDX = [1, 4, 4, 5, 7], [4, 3, 0, 1, 3, 2, 0, 4]


def on(device, options):
    return {
        n: torch.tensor(v, device=device) if isinstance(v, list) else v for n, v in options.items()
    }


def leaf(*shape, device="cpu", dtype=torch.float64):
    return normal(*shape, device=device, dtype=dtype).requires_grad_()


def small_graph(device):
    return torch.tensor(ROW_PTR, device=device), torch.tensor(COL_IDX, device=device).int()


def skewed_graph(nodes, edges, device):
    """A few nodes send, and a few receive, most of the edges."""
    ids = torch.rand(2, edges, generator=torch.Generator().manual_seed(1)) ** 6 * nodes
    return rowfold.Graph.from_edges(*ids.long().to(device), nodes)


def gradients(result, *inputs):
    return torch.autograd.grad(result, inputs, normal(*result.shape).to(result))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("case", SEGMENTS)
def test_reduce_has_first_and_second_derivatives_in_every_segment_form(device, case, op):
    shape, options = SEGMENTS[case]
    x, options = leaf(*shape, device=device), on(device, options)

    def fold(x):
        return rowfold.reduce(x, op, empty=2.5, **options)

    assert torch.equal(fold(x), fold(x.detach()))
    assert torch.autograd.gradcheck(fold, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: fold(x) ** 2, x, fast_mode=True)


@pytest.mark.parametrize("op", ["max", "min"])
def test_the_first_winner_takes_the_whole_gradient(device, op):
    x = torch.tensor([[1, 1, 1], [0, torch.nan, torch.nan]], device=device, requires_grad=True)
    values, indices = rowfold.reduce(x, op, return_indices=True, index_dtype="int32")
    assert indices.dtype == torch.int32
    assert torch.autograd.grad(values.sum(), x)[0].tolist() == [[1, 0, 0], [0, 1, 0]]
    pooled = rowfold.aggregate(torch.tensor([0, 3], device=device), None, x.T, op)
    assert torch.autograd.grad(pooled.sum(), x)[0].tolist() == [[1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4,), {"offsets": [1, 2, 2]}),
        ((4,), {"offsets": [0, 2, 4], "mask": [False, True, False, False]}),
        ((2, 2), {"starts": [1, 0], "lengths": [1, 0]}),
        ((2, 2), {"mask": [[False, True], [False, False]]}),
    ],
)
def test_nothing_flows_from_empty_segments_or_into_absent_elements(device, shape, options, op):
    nan, options = torch.nan, on(device, options)
    x = torch.tensor([nan, 5, nan, nan], device=device).view(shape).requires_grad_()
    rowfold.reduce(x, op, **options).backward(torch.tensor([3, nan], device=device))
    assert x.grad.flatten().tolist() == [0, 3, 0, 0]
    with forward_ad.dual_level():
        folded = rowfold.reduce(forward_ad.make_dual(x.detach(), x.detach()), op, **options)
        assert forward_ad.unpack_dual(folded).tangent.tolist() == [5, 0]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn], ids=str)
def test_narrow_types_get_float32s_gradient_rounded_once(device, dtype, op):
    x, offsets = leaf(5, 8, device=device, dtype=dtype), torch.tensor([0, 3, 8], device=device)
    wide = x.detach().float().requires_grad_()
    for fold in (
        lambda x: rowfold.reduce(x, op, axis=0, dtype="float32"),
        lambda x: rowfold.reduce(x[0], op, offsets=offsets, dtype="float32"),
        lambda x: rowfold.aggregate(*small_graph(device), x, op, dtype="float32"),
    ):
        (found,), (expected,) = gradients(fold(x), x), gradients(fold(wide), wide)
        assert found.dtype == dtype
        assert torch.equal(found.float(), expected.to(dtype).float())


@pytest.mark.parametrize("op", OPS)
def test_functional_transforms_agree_with_backward(device, op):
    x, offsets = leaf(5, device=device), torch.tensor([0, 2, 5], device=device)

    def pooled(x):
        return rowfold.reduce(x, op, offsets=offsets).square().sum()

    def gathered(x):
        return rowfold.aggregate(*small_graph(device), x, op, empty=0).square().sum()

    for loss in (pooled, gathered):
        assert torch.equal(torch.func.grad(loss)(x.detach()), torch.autograd.grad(loss(x), x)[0])
    slope = torch.func.jvp(pooled, (x.detach(),), (torch.ones_like(x),))[1]
    torch.testing.assert_close(slope, torch.autograd.grad(pooled(x), x)[0].sum())


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("form", ["tensors", "graph", "no col_idx"])
@pytest.mark.parametrize("features", [(), (3,), (2, 2)], ids=str)
def test_aggregates_gradients_reach_x_and_the_weights(device, form, features, op):
    row_ptr, col_idx = small_graph(device)
    x = leaf(8 if form == "no col_idx" else 5, *features, device=device)
    weights = torch.arange(-3.5, 4, dtype=x.dtype, device=device, requires_grad=True)
    graph = rowfold.Graph(row_ptr, col_idx, 5)

    def fold(x, weights=None):
        if form == "graph":
            return graph.aggregate(x, op, weights=weights, empty=0)
        sources = None if form == "no col_idx" else col_idx
        return rowfold.aggregate(row_ptr, sources, x, op, weights=weights, empty=0)

    assert torch.equal(fold(x, weights), fold(x.detach(), weights.detach()))
    for inputs in ((x,), (x, weights), (x.detach(), weights), (x, weights.detach())):
        assert torch.autograd.gradcheck(fold, inputs)


@pytest.mark.parametrize("op", OPS)
def test_nothing_flows_from_a_node_without_edges_or_through_an_ignored_edge(device, op):
    x, weights = torch.ones(5, 2, device=device), torch.ones(8, device=device)
    x[4] = weights[0] = weights[7] = torch.nan
    out = rowfold.aggregate(
        *small_graph(device), x.requires_grad_(), op, weights=weights.requires_grad_()
    )
    out.backward(torch.tensor([1, torch.nan, 1, 1], device=device)[:, None].expand(4, 2))
    assert x.grad.isfinite().all()
    assert weights.grad.isfinite().all()
    assert x.grad[4].tolist() == weights.grad[[0, 7]].tolist() == [0, 0]


@pytest.mark.parametrize("op", OPS)
def test_gradients_repeat_bit_for_bit_with_a_graph_or_without(device, op):
    graph = skewed_graph(500, 40000, device)
    x, weights = (leaf(*s, device=device, dtype=torch.float32) for s in ((500, 20), (40000,)))
    first = gradients(graph.aggregate(x, op, weights=weights), x, weights)
    for threads in (1, 2, 0):
        with rowfold.options(threads=threads):
            out = rowfold.aggregate(graph.row_ptr, graph.col_idx, x, op, weights=weights)
            assert all(map(torch.equal, gradients(out, x, weights), first))


def test_a_weights_gradient_over_very_many_features_does_not_stall(device):
    """A running float32 total would stay at 2^24. The features do not merge into one width."""
    x = torch.full((1, 50000, 3), 0.25, device=device)[..., :2]
    x[0, 0] = 2.0**24
    weights = torch.ones(1, device=device, requires_grad=True)
    row_ptr = torch.tensor([0, 1], device=device)
    rowfold.aggregate(row_ptr, None, x, "sum", weights=weights).sum().backward()
    assert weights.grad.item() == pytest.approx(2**25 + 25000, abs=32)


def test_winners_are_kept_narrow_unless_asked_for_and_x_is_not_kept(device):
    x, graph = leaf(5, 3, device=device), small_graph(device)

    def saved(**options):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: None):
            rowfold.aggregate(*graph, x, **options)
        return [tensor.dtype for tensor in kept if tensor.ndim == 2]

    assert saved() == [torch.int32]
    assert saved(return_indices=True) == [torch.int64]
    assert saved(op="sum") == []


def test_indices_that_change_before_backward_are_noticed(device):
    for changed in range(3):
        row_ptr, col_idx = small_graph(device)
        out = rowfold.aggregate(row_ptr, col_idx, leaf(5, device=device), return_indices=True)
        (row_ptr, col_idx, out.indices)[changed].zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.values.sum().backward()
    row_ptr = small_graph(device)[0]
    out = rowfold.reduce(leaf(8, device=device), "sum", offsets=row_ptr)
    row_ptr.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("op", ["max", "sum"])
def test_results_may_be_changed_in_place(op):
    x = leaf(5, 3)
    for fold in (
        lambda: rowfold.reduce(x, op),
        lambda: rowfold.aggregate(*small_graph("cpu"), x, op),
    ):
        assert torch.equal(gradients(fold().relu_(), x)[0], gradients(fold().relu(), x)[0])


def test_aggregate_refuses_the_derivatives_that_it_lacks():
    graph, x, weights = small_graph("cpu"), leaf(5, 3), leaf(8)
    loss = rowfold.aggregate(*graph, x, "sum", weights=weights).sum()
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(NotImplementedError, match="aggregate: second derivatives"):
        (loss + slope.square().sum()).backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="aggregate: forward"):
        rowfold.aggregate(*graph, forward_ad.make_dual(x.detach(), x.detach()))


def test_out_and_gradients_do_not_mix():
    graph, x, weights, out = small_graph("cpu"), leaf(5), leaf(8), torch.zeros(4)
    with pytest.raises(ValueError, match="reduce: out must be None when x records a gradient"):
        rowfold.reduce(leaf(4, 2), "sum", out=out)
    with pytest.raises(ValueError, match="aggregate: out must be None when weights records"):
        rowfold.aggregate(*graph, x.detach(), weights=weights, out=out)
    with pytest.raises(ValueError, match="aggregate: out must not record a gradient"):
        rowfold.aggregate(*graph, x.detach(), out=leaf(4))


def test_a_bad_op_is_named_when_a_gradient_is_recorded_too():
    with pytest.raises(ValueError, match=r"reduce: op must be .* got 'prod'"):
        rowfold.reduce(leaf(3), "prod")
    with pytest.raises(ValueError, match="reduce: return_indices must be False"):
        rowfold.reduce(leaf(3), "sum", return_indices=True)
    with pytest.raises(ValueError, match="aggregate: return_indices must be False"):
        rowfold.aggregate(*small_graph("cpu"), leaf(5), "sum", return_indices=True)


def test_writing_a_saved_tensor_is_noticed_by_autograd():
    out = normal(2)
    loss = (leaf(2) * out).sum()
    rowfold.reduce(normal(2, 9), "sum", out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_positions_and_plans_differentiate_nothing(device):
    x = leaf(5, 3, device=device)
    assert torch.equal(rowfold.argmin(x), x.argmin(-1))
    for op in ("max", "mean"):
        assert rowfold.plan(rowfold.reduce, x, op) == rowfold.plan(rowfold.reduce, x.detach(), op)
    assert rowfold.plan(rowfold.aggregate, *small_graph(device), x).strategy != "none"


def test_nothing_flows_into_a_window_that_a_gpu_rejects(gpu):
    x, lengths = leaf(2, 3, device=gpu), torch.tensor([2, 4], device=gpu)
    out = rowfold.reduce(x, "sum", lengths=lengths)
    with pytest.raises(ValueError, match="lengths must"):
        rowfold.check()
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [[1, 1, 0], [0, 0, 0]]


@compiles_numpy_scalars
def test_compiled_code_passes_numbers_exactly():
    def fill(words, reals, scalar):
        integers = [rowfold.reduce(words, "max", empty=n) for n in (2**64 - 1, 2**62 + 1)]
        return integers + [rowfold.reduce(reals, "sum", empty=n) for n in (0.1, -torch.inf, scalar)]

    torch.compiler.reset()
    found = torch.compile(fill, fullgraph=True)(
        torch.zeros(0, dtype=torch.uint64), torch.zeros(0, dtype=torch.float64), np.float32(2.5)
    )
    assert [value.item() for value in found] == [2**64 - 1, 2**62 + 1, 0.1, -torch.inf, 2.5]


def test_the_operator_still_takes_its_first_four_arguments_alone():
    values, indices = torch.zeros(1), torch.zeros(1, dtype=torch.long)
    numbers = [1, 1, 1, 1] + [0] * 9
    torch.ops.rowfold.run("topk", [torch.tensor([2.0, 7, 3])], [values, indices], numbers)
    assert (values.item(), indices.item()) == (7, 1)
