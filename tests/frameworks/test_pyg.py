"""rowfold.pyg's SAGEConv against PyTorch Geometric's, which runs on the CPU as the reference."""

import copy
import inspect
import pickle
import runpy
import sys
from typing import Any

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils._python_dispatch import TorchDispatchMode

from rowfold.pyg import SAGEConv
from tests.frameworks.pyg_checks import (
    NODES,
    WIDTH,
    GraphConv,
    aggregate,
    as_kind,
    assert_agree,
    edge_list,
    features,
    over,
    twins,
)
from tests.frameworks.test_torch import normal

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|implicitly disabled)")

AGGRS = ["max", "min", "sum", "add", "mean"]
KINDS = ["edge_index", "EdgeIndex", "csr", "Graph"]


@pytest.fixture(scope="module", autouse=True)
def _pygs_layer_takes_sparse_matrices():
    """PyG generates a class's `propagate` for its first layer, and omits what that cannot use."""
    pyg.SAGEConv(1, 1)


@pytest.mark.parametrize("aggr", AGGRS)
@pytest.mark.parametrize("kind", [*KINDS, "coo", "csc"])
def test_results_and_gradients_are_pygs(device, kind, aggr):
    layers, edges = twins(device, WIDTH, 3, aggr), edge_list()
    assert_agree(layers, device, [features(NODES, WIDTH)], over(edges, kind), over(edges))


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": True},
        {"root_weight": False, "bias": False},
        {"project": True},
        {"flow": "target_to_source"},
        {"flow": "target_to_source", "project": True},
        {"flow": "target_to_source", "project": True, "aggr": "std"},
    ],
    ids=str,
)
def test_pygs_arguments_keep_their_meaning(device, options):
    layers = twins(device, WIDTH, 3, **options)
    assert repr(layers[0]) == repr(layers[1])
    assert_agree(layers, device, [features(NODES, WIDTH)], over(edge_list()))


@pytest.mark.parametrize("kind", ["edge_index", "Graph"])
def test_batches_of_features_and_repeated_edges(device, kind):
    edges, x = edge_list().repeat(1, 2)[:, :55].int(), features(2, NODES, WIDTH)
    assert_agree(twins(device, WIDTH, 3), device, [x], over(edges, kind), over(edges.long()))


@pytest.mark.parametrize("aggr", ["max", "mean"])
@pytest.mark.parametrize("kind", KINDS)
def test_sources_and_destinations_may_differ(device, kind, aggr):
    layers, edges = twins(device, (WIDTH, 2), 3, aggr), edge_list(NODES, 7)
    pair = [features(NODES, WIDTH), features(7, 2)]

    def bipartite(kind, **keywords):
        def call(layer, source, destination=None):
            graph = as_kind(kind, edges.to(source.device), NODES, 7)
            return layer((source, destination), graph, **keywords)

        return call

    assert_agree(layers, device, pair, bipartite(kind), bipartite("edge_index"))
    sized = bipartite("edge_index", size=(NODES, 7))
    assert_agree(
        layers, device, pair[:1], sized if kind == "edge_index" else bipartite(kind), sized
    )


def test_a_pairs_first_features_are_sent_in_a_reversed_flow_too(device):
    layers = twins(device, WIDTH, 3, flow="target_to_source", root_weight=False)
    edges, pair = edge_list(NODES, 7), [features(NODES, WIDTH), features(7, WIDTH)]
    assert_agree(layers, device, pair, lambda layer, a, b: layer((a, b), edges.to(a.device)))


@pytest.mark.parametrize("aggr", ["max", "sum", "mean"])
def test_a_sparse_matrixs_values_are_weights_and_learn(device, aggr):
    rows = as_kind("csr", edge_list())

    def call(layer, x, values):
        indices = rows.crow_indices().to(x.device), rows.col_indices().to(x.device)
        return layer(x, torch.sparse_csr_tensor(*indices, values, rows.shape))

    ours, theirs = twins(device, WIDTH, 3, aggr)
    inputs = [features(NODES, WIDTH), features(40)]
    torch.testing.assert_close(
        call(ours, *(tensor.to(device) for tensor in inputs)).cpu(), call(theirs, *inputs)
    )
    inputs = [tensor.to(device).requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(lambda *inputs: call(ours, *inputs), inputs, fast_mode=True)


@pytest.mark.parametrize("aggr", AGGRS)
def test_a_graph_without_edges_gives_zeros(device, aggr):
    layer = SAGEConv(WIDTH, 3, aggr, root_weight=False, bias=False).to(device)
    out = layer(normal(NODES, WIDTH, device=device), edge_list(edges=0).to(device))
    assert torch.equal(out, torch.zeros(NODES, 3, device=device))


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize("kind", KINDS)
def test_no_array_of_edges_by_width_is_made(device, kind):
    nodes, edges, width = 40, 1000, 16

    def largest(layer, kind):
        graph = as_kind(kind, edge_list(nodes, nodes, edges).to(device), nodes, nodes)
        x = features(nodes, width).to(device).requires_grad_()
        with LargestTensor() as seen:
            layer.to(device)(x, graph).sum().backward()
        return seen.elements

    ours, theirs = twins(device, width, 3, "max")
    assert largest(ours, kind) <= 2 * edges < edges * width <= largest(theirs, "edge_index")


@pytest.mark.parametrize("aggr", ["std", ["max", "sum"], pyg.MaxAggregation()], ids=str)
def test_other_aggregations_take_pygs_path_which_has_no_graph_object(aggr):
    layers, x = twins("cpu", WIDTH, 3, aggr), features(NODES, WIDTH)
    assert_agree(layers, "cpu", [x], over(edge_list()))
    with pytest.raises(ValueError, match=r"SAGEConv: edge_index must be a tensor with aggr="):
        layers[0](x, as_kind("Graph", edge_list()))


@pytest.mark.parametrize(("step", "kind"), [("message", "edge_index"), ("propagate", "csr")])
def test_hooks_are_called(step, kind):
    layers, x = twins("cpu", WIDTH, 3), features(NODES, WIDTH)
    plain = over(edge_list(), kind)(layers[0], x)
    for layer in layers:
        getattr(layer, f"register_{step}_forward_hook")(lambda layer, inputs, out: out * 2)
    assert_agree(layers, "cpu", [x], over(edge_list(), kind))
    assert not torch.allclose(over(edge_list(), kind)(layers[0], x), plain)


def test_an_explainers_mask_applies_until_it_is_cleared():
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

    layers, x, edges = twins("cpu", WIDTH, 3), features(NODES, WIDTH), edge_list()
    for layer in layers:
        set_masks(layer, features(40), edges)
    assert_agree(layers, "cpu", [x], over(edges))
    for layer in layers:
        clear_masks(layer)
    assert_agree(layers, "cpu", [x], over(edges, "Graph"), over(edges))


class Squares(SAGEConv):
    def message(self, x_j):
        return x_j**2


def test_a_subclasss_own_message_is_not_passed_over():
    ours, theirs = twins("cpu", WIDTH, 3, classes=(Squares, pyg.SAGEConv))
    x = features(NODES, WIDTH)
    torch.testing.assert_close(ours(x, edge_list()), theirs((x**2, x), edge_list()))


CHANGES = {
    "a replaced aggr_module": lambda layer: setattr(layer, "aggr_module", pyg.MaxAggregation()),
    "a replaced aggr_module, by its forward": lambda layer: setattr(
        layer.aggr_module, "forward", pyg.MaxAggregation().forward
    ),
    "a replaced aggr_module, by aggr": lambda layer: setattr(layer, "aggr", "max"),
    "a hook on aggr_module": lambda layer: layer.aggr_module.register_forward_hook(
        lambda module, inputs, out: 2 * out
    ),
    "a hook on aggr_module, before": lambda layer: layer.aggr_module.register_forward_pre_hook(
        lambda module, inputs: inputs[0].relu()
    ),
    "a hook on aggr_module, backward": lambda layer: layer.aggr_module.register_full_backward_hook(
        lambda module, inputs, out: (2 * inputs[0],)
    ),
    "a replaced message": lambda layer: setattr(layer, "message", lambda x_j: -x_j),
    "the layer's own aggregate": lambda layer: setattr(
        layer,
        "aggregate",
        lambda inputs, **keywords: aggregate(layer, inputs, keywords["index"], NODES),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_built_layer_has_pygs_effect(change):
    layers, x, edges = twins("cpu", WIDTH, 3), features(NODES, WIDTH), edge_list()
    for layer in layers:
        CHANGES[change](layer)
    for kind in ("edge_index", "EdgeIndex", "csr", "coo"):
        assert_agree(layers, "cpu", [x], over(edges, kind))
    with pytest.raises(ValueError, match=f"with {change.partition(',')[0]}, got"):
        over(edges, "Graph")(layers[0], x)


class ResidualSAGE(SAGEConv):
    def update(self, inputs, x: Any):
        return inputs + x[1]


def test_an_update_beside_pygs_layer_may_take_x_as_any():
    ours, plain = twins("cpu", WIDTH, 3, classes=(ResidualSAGE, pyg.SAGEConv))
    x, edges = features(NODES, WIDTH), edge_list()
    expected = plain(x, edges) + x @ plain.lin_l.weight.T
    torch.testing.assert_close(over(edges, "Graph")(ours, x), expected)


def test_signatures_are_pygs():
    assert inspect.signature(SAGEConv) == inspect.signature(pyg.SAGEConv)


def test_a_pyg_that_cannot_be_imported_gets_advice_on_versions(monkeypatch, tmp_path):
    (tmp_path / "torch_geometric.py").write_text("import torch; torch.jit.removed")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("torch_geometric", "torch_geometric.nn", "rowfold.pyg"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(
        ImportError, match=r"'removed'\). PyTorch Geometric 2.8 works with PyTorch 2.11"
    ):
        runpy.run_module("rowfold.pyg")


def test_copies_stay_fused_and_pygs_own_layer_is_untouched():
    ours, theirs = twins("cpu", WIDTH, 3)
    x, edges = features(NODES, WIDTH), edge_list()
    for duplicate in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_agree((duplicate, theirs), "cpu", [x], over(edges, "Graph"), over(edges))
    with pytest.raises(ValueError, match="only supports integer tensors"):
        theirs(x, as_kind("Graph", edges))


class OneLayer(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


def test_it_works_in_heterogeneous_models_with_lazy_sizes():
    edges = {("a", "to", "b"): edge_list(NODES, 7), ("b", "to", "a"): edge_list(7, NODES)}
    x = {"a": normal(NODES, WIDTH), "b": normal(7, 2)}
    results = []
    for layer in (SAGEConv, pyg.SAGEConv):
        torch.manual_seed(0)
        model = OneLayer(layer((-1, -1), 3))
        results.append(pyg.to_hetero(model, ([*x], [*edges]))(x, edges))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", ["edge_index", "Graph", "csr"])
def test_it_compiles_and_only_a_sparse_tensor_breaks_the_graph(device, kind):
    torch.compiler.reset()
    ours, theirs = twins(device, WIDTH, 3, "max")
    compiled = torch.compile(ours, fullgraph=kind != "csr", dynamic=True, backend="aot_eager")
    x, edges = features(NODES, WIDTH), edge_list()
    assert_agree((compiled, theirs), device, [x], over(edges, kind), over(edges))


def test_inputs_that_do_not_fit_are_refused():
    layer, x, edges = SAGEConv(WIDTH, 3), normal(NODES, WIDTH), edge_list()
    with pytest.raises(
        ValueError, match="x must have the graph's 13 nodes in dimension -2, got 12"
    ):
        layer(x, edges, size=(13, 12))
    with pytest.raises(ValueError, match="x must have the graph's 13 nodes"):
        layer(x, as_kind("csr", edges, 13))
    for row in range(2):
        with pytest.raises(ValueError, match=rf"^SAGEConv: edge_index\[{row}\] must .* got 12"):
            layer(x, edges.index_put((torch.tensor(row), torch.tensor(3)), torch.tensor(NODES)))
    with pytest.raises(ValueError, match="to be of integer type"):
        layer(x, edges.float())
    with pytest.raises(ValueError, match="edge_weight must have one number for each of the 40"):
        GraphConv(WIDTH, 3)(x, edges, normal(41))
    with pytest.raises(ValueError, match=r"size must be the graph's \(12, 12\), got \(12, 13\)"):
        layer(x, as_kind("Graph", edges), size=(12, 13))
    with pytest.raises(ValueError, match="x must have the graph's 12 nodes in dimension -2, got 1"):
        layer((x, x[:1]), as_kind("Graph", edges))
    with pytest.raises(ValueError, match=r"must be CSR or coalesced COO .* got an uncoalesced"):
        SAGEConv(WIDTH, 3, "std")(x, as_kind("coo", edges))
    for kind in ("csr", "Graph"):
        with pytest.raises(ValueError, match="target_to_source"):
            SAGEConv(WIDTH, 3, flow="target_to_source")(x, as_kind(kind, edges))
