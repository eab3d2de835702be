"""FusedMessagePassing as the base of a user's layer, against the same layer without it."""

import inspect
from typing import Any

import pytest
import torch
import torch_geometric.nn as pyg

import rowfold
from rowfold.pyg import FusedMessagePassing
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

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|implicitly disabled)")


def weighted(kind):
    return lambda layer, x, weights: layer(x, as_kind(kind, edge_list().to(x.device)), weights)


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


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
def test_integer_features_are_folded_as_in_pyg(aggr):
    ours = type("Simple", (FusedMessagePassing, pyg.SimpleConv), {})(aggr)
    x, edges = (features(NODES, WIDTH) * 9).long(), edge_list()
    torch.testing.assert_close(ours(x, edges), pyg.SimpleConv(aggr)(x, edges))


@pytest.mark.parametrize(("layer", "kind"), [(GraphConv, "Graph"), (GCNConv, "edge_index")])
def test_a_layer_with_weights_compiles(layer, kind):
    torch.compiler.reset()
    options = {"add_self_loops": False} if layer is GCNConv else {}
    ours, theirs = twins("cpu", WIDTH, 3, classes=(layer, layer.__bases__[1]), **options)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    inputs = [features(NODES, WIDTH), features(40).abs()]
    assert_agree((compiled, theirs), "cpu", inputs, weighted(kind), weighted("edge_index"))


def test_the_base_keeps_the_signature_of_forward():
    assert inspect.signature(GCNConv.forward) == inspect.signature(pyg.GCNConv.forward)
