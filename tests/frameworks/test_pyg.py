"""rowfold.pyg against PyTorch Geometric's own layers, which run on the CPU as the reference."""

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
from torch_geometric import EdgeIndex

import rowfold
from rowfold.pyg import FusedMessagePassing, SAGEConv
from tests.frameworks.test_torch import normal

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|implicitly disabled)")

AGGRS = ["max", "min", "sum", "add", "mean"]
KINDS = ["edge_index", "EdgeIndex", "csr", "Graph"]
NODES, WIDTH = 12, 5


@pytest.fixture(scope="module", autouse=True)
def _pygs_layer_takes_sparse_matrices():
    """PyG generates a class's `propagate` for its first layer, and omits what that cannot use."""
    pyg.SAGEConv(1, 1)


def edge_list(sources=NODES, destinations=NODES, edges=40):
    """Distinct edges in no order. The last destination has none."""
    pairs = torch.randperm(sources * (destinations - 1), generator=torch.Generator().manual_seed(0))
    return torch.stack([pairs[:edges] % sources, pairs[:edges] // sources])


def as_kind(kind, edge_index, sources=NODES, destinations=NODES, values=None):
    if kind == "edge_index":
        return edge_index
    if kind == "EdgeIndex":
        return EdgeIndex(edge_index, sparse_size=(sources, destinations))
    if kind == "Graph":
        return rowfold.Graph.from_edges(*edge_index, sources, destinations)
    if values is None:
        values = torch.ones(edge_index.shape[1], dtype=torch.float64, device=edge_index.device)
    matrix = torch.sparse_coo_tensor(edge_index.flip(0), values, (destinations, sources))
    return matrix.to_sparse(layout=getattr(torch, f"sparse_{kind}"))


def features(*shape):
    return normal(*shape, dtype=torch.float64)


def twins(device, *args, classes=(SAGEConv, pyg.SAGEConv), **kwargs):
    torch.manual_seed(0)
    ours, theirs = (layer(*copy.deepcopy(args), **kwargs).double() for layer in classes)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device), theirs


def outcome(layer, device, inputs, call):
    """The result of call(layer, *inputs), and the gradients of the inputs and the parameters."""
    inputs = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    out = call(layer, *inputs)
    wanted = [*inputs, *layer.parameters()]
    found = torch.autograd.grad(out, wanted, features(*out.shape).to(device), allow_unused=True)
    return [None if tensor is None else tensor.cpu() for tensor in (out, *found)]


def assert_agree(layers, device, inputs, call, reference=None):
    ours, theirs = layers
    torch.testing.assert_close(
        outcome(ours, device, inputs, call), outcome(theirs, "cpu", inputs, reference or call)
    )


def over(edge_index, kind="edge_index", **keywords):
    return lambda layer, x: layer(x, as_kind(kind, edge_index.to(x.device)), **keywords)


def weighted(kind):
    return lambda layer, x, weights: layer(x, as_kind(kind, edge_list().to(x.device)), weights)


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


class GraphConv(FusedMessagePassing, pyg.GraphConv):
    pass


class GCNConv(FusedMessagePassing, pyg.GCNConv):
    pass


class GINConv(FusedMessagePassing, pyg.GINConv):
    pass


@pytest.mark.parametrize(
    ("layer", "args", "kind"),
    [
        (GraphConv, (WIDTH, 3, "max"), "edge_index"),
        (GraphConv, (WIDTH, 3, "mean"), "Graph"),
        (GCNConv, (WIDTH, 3), "edge_index"),
    ],
)
def test_the_base_fuses_layers_with_edge_weights(device, layer, args, kind):
    layers = twins(device, *args, classes=(layer, layer.__bases__[1]))
    layers[0]._collect = None  # PyG's own path would call it
    inputs = [features(NODES, WIDTH), features(40).abs()]
    assert_agree(layers, device, inputs, weighted(kind), weighted("edge_index"))


class Residual(FusedMessagePassing):
    def forward(self, x, graph):
        return self.propagate(graph, x=x)

    def update(self, inputs, x: Any):
        return inputs + x


def test_the_base_serves_a_layer_of_ones_own_and_calls_its_update(device):
    layers = Residual("sum"), pyg.GINConv(torch.nn.Identity())
    x, edges = features(NODES, WIDTH), edge_list()
    assert_agree(layers, device, [x], over(edges, "Graph"), over(edges))


def test_a_layer_that_would_skip_its_normalisation_refuses_a_graph():
    layer, x = GCNConv(1, 1), torch.tensor([[1.0], [10.0]])
    torch.nn.init.ones_(layer.lin.weight)
    edges = torch.tensor([[0, 1], [1, 0]])
    torch.testing.assert_close(layer(x, edges), torch.tensor([[5.5], [5.5]]))
    with pytest.raises(
        ValueError, match="GCNConv: edge_index must be a tensor with a forward that"
    ):
        layer(x, edge_index=rowfold.Graph.from_edges(*edges, 2))


class Branches(FusedMessagePassing):
    def forward(self, x, graph):
        if isinstance(graph, torch.Tensor):
            graph = graph[:, graph[0] != graph[1]]
        return self.propagate(graph, x=x)


def test_ones_own_forward_refuses_a_graph_that_it_has_no_case_for():
    with pytest.raises(ValueError, match="with a forward that reads it"):
        Branches()(features(NODES, WIDTH), as_kind("Graph", edge_list()))


def custom(**methods):
    """A layer of one's own, with and without the base."""

    def forward(self, x, graph, edge_weight=None):
        return self.propagate(graph, x=x, edge_weight=edge_weight)

    layer = type("Custom", (pyg.MessagePassing,), {"forward": forward, **methods})
    return type("Mixed", (FusedMessagePassing, layer), {})(), layer()


PLAIN_MESSAGES = {
    "unweighted": lambda self, x_j: x_j,
    "view": lambda self, x_j, edge_weight: edge_weight.view(-1, 1) * x_j,
    "reshape": lambda self, x_j, edge_weight: edge_weight.reshape((-1, 1)) * x_j,
    "unsqueeze": lambda self, x_j, edge_weight: x_j * edge_weight.unsqueeze(-1),
    "index": lambda self, x_j, edge_weight=None: x_j * edge_weight[:, None],
}
OTHER_MESSAGES = {
    "square": lambda self, x_j: x_j * x_j,
    "receiver": lambda self, x_j, x_i=0: x_j - x_i,
    "state": lambda self, x_j: x_j if self.training else -x_j,
    "twice": lambda self, x_j, edge_weight: edge_weight[:, None] * x_j * edge_weight[:, None],
    "columns": lambda self, x_j, edge_weight: edge_weight * x_j,
}


def as_message(function):
    function.__name__ = "message"  # PyG files a method's signature under its name.
    return function


@pytest.mark.parametrize("name", PLAIN_MESSAGES)
def test_ones_own_plain_message_is_fused(name):
    layers = custom(message=as_message(PLAIN_MESSAGES[name]))
    layers[0]._collect = None  # PyG's own path would call it
    x, weights = features(NODES, WIDTH), features(40)
    for kind in ("edge_index", "Graph"):
        assert_agree(layers, "cpu", [x, weights], weighted(kind), weighted("edge_index"))
    rows = as_kind("csr", edge_list(), values=weights)
    for given in (None, weights * 2):
        torch.testing.assert_close(*(layer(x, rows, given) for layer in layers))
    torch.testing.assert_close(layers[0](x, rows.to_sparse_csc()), layers[1](x, rows))


@pytest.mark.parametrize("name", OTHER_MESSAGES)
def test_ones_own_other_message_is_called(name):
    layers = [layer.eval() for layer in custom(message=as_message(OTHER_MESSAGES[name]))]
    inputs = [features(NODES, 40), features(40)]
    assert_agree(layers, "cpu", inputs, weighted("edge_index"))
    with pytest.raises(ValueError, match=r"with (a message other|an edge_weight that does not)"):
        weighted("Graph")(layers[0], *inputs)


def aggregate(self, inputs, index, dim_size):
    return 2 * self.aggr_module(inputs, index, dim_size=dim_size)


def update(self, inputs, index=None):
    return inputs + len(index)


def propagate(self, edge_index, size=None, **kwargs):
    return 2 * pyg.MessagePassing.propagate(self, edge_index, size, **kwargs)


def message_and_aggregate(self, adj_t, x):
    return 2 * (adj_t @ x)


@pytest.mark.parametrize("method", [aggregate, update, propagate, message_and_aggregate])
@pytest.mark.parametrize("kind", ["edge_index", "csr"])
def test_ones_own_step_is_called(method, kind):
    layers, x = custom(**{method.__name__: method}), features(NODES, WIDTH)
    assert_agree(layers, "cpu", [x], over(edge_list(), kind))


def test_fusing_can_be_turned_off_in_ones_own_layer():
    layers, x = custom(), features(NODES, WIDTH)
    layers[0].fuse = False
    assert_agree(layers, "cpu", [x], over(edge_list(), "csr"))
    with pytest.raises(ValueError, match="with fuse=False"):
        over(edge_list(), "Graph")(layers[0], x)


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


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_integer_features_are_folded_as_in_pyg(aggr):
    ours = type("Simple", (FusedMessagePassing, pyg.SimpleConv), {})(aggr)
    x, edges = (features(NODES, WIDTH) * 9).long(), edge_list()
    torch.testing.assert_close(ours(x, edges), pyg.SimpleConv(aggr)(x, edges))


def test_signatures_are_pygs():
    assert inspect.signature(SAGEConv) == inspect.signature(pyg.SAGEConv)
    assert inspect.signature(GCNConv.forward) == inspect.signature(pyg.GCNConv.forward)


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


@pytest.mark.parametrize(("layer", "kind"), [(GraphConv, "Graph"), (GCNConv, "edge_index")])
def test_a_layer_with_weights_compiles(layer, kind):
    torch.compiler.reset()
    options = {"add_self_loops": False} if layer is GCNConv else {}
    ours, theirs = twins("cpu", WIDTH, 3, classes=(layer, layer.__bases__[1]), **options)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    inputs = [features(NODES, WIDTH), features(40).abs()]
    assert_agree((compiled, theirs), "cpu", inputs, weighted(kind), weighted("edge_index"))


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
