"""rowfold.pyg's GCNConv, GINConv and GATConv, against PyTorch Geometric's own on the CPU."""

import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils._python_dispatch import TorchDispatchMode

import rowfold
import rowfold.pyg as fused
from tests.frameworks.pyg_checks import (
    NODES,
    WIDTH,
    as_kind,
    assert_agree,
    edge_list,
    features,
    twins,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* (beta state|implicitly disabled)")
each_kind = pytest.mark.parametrize("kind", ["edge_index", "EdgeIndex", "Graph"])

ARGUMENTS = {
    "GCNConv": (WIDTH, 3),
    "GINConv": (torch.nn.Linear(WIDTH, 3),),
    "GATConv": (WIDTH, 3),
}


def layers_of(name, device, *arguments, **options):
    classes = getattr(fused, name), getattr(pyg, name)
    return twins(device, *(arguments or ARGUMENTS[name]), classes=classes, **options)


def with_loops():
    """Node 1 has a self-loop, and some edges come twice."""
    edges = edge_list()
    return torch.cat([edges[:, edges[0] != edges[1]], torch.tensor([[1], [1]]), edges[:, 1:2]], 1)


def calls(kind, edges, *sizes, **keywords):
    """Our call on a graph of this kind, and PyG's on the edge list."""

    def over(kind):
        return lambda layer, x, *weights: layer(
            x, as_kind(kind, edges.to(x.device), *sizes), *weights, **keywords
        )

    return over(kind), over("edge_index")


@each_kind
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCNConv", {}),
        ("GCNConv", {"improved": True, "bias": False}),
        ("GCNConv", {"add_self_loops": False}),
        ("GCNConv", {"normalize": False}),
        ("GCNConv", {"aggr": "mean"}),
        ("GINConv", {"eps": 0.3, "train_eps": True}),
        ("GATConv", {}),
        ("GATConv", {"heads": 4, "negative_slope": 0.05, "residual": True}),
        ("GATConv", {"heads": 2, "concat": False, "bias": False, "aggr": "mean"}),
        ("GATConv", {"heads": 2, "add_self_loops": False, "edge_dim": 2}),
    ],
    ids=str,
)
def test_results_and_gradients_are_pygs(device, kind, name, options):
    layers = layers_of(name, device, **options)
    assert repr(layers[0]) == repr(layers[1])
    assert_agree(layers, device, [features(NODES, WIDTH)], *calls(kind, with_loops()))


@each_kind
@pytest.mark.parametrize("options", [{}, {"improved": True}, {"add_self_loops": False}], ids=str)
def test_a_gcn_normalises_learned_weights_and_keeps_a_loops_own(device, kind, options):
    edges = with_loops()
    edges = edges[:, edges[0] != NODES - 1]  # PyG's gradient is NaN at a source of degree 0.
    inputs = [features(NODES, WIDTH), features(edges.shape[1]).exp()]
    assert_agree(layers_of("GCNConv", device, **options), device, inputs, *calls(kind, edges))


def test_a_cached_gcn_keeps_its_first_graph_until_it_is_reset(device):
    layers, x = layers_of("GCNConv", device, cached=True), features(NODES, WIDTH)
    for edges in (with_loops(), edge_list()[:, :5]):
        assert_agree(layers, device, [x], *calls("edge_index", edges))
    for layer in layers:
        layer.reset_parameters()
    layers[0].load_state_dict(layers[1].state_dict())
    assert_agree(layers, device, [x], *calls("edge_index", edge_list()[:, :5]))


@each_kind
@pytest.mark.parametrize("has_receivers", [True, False])
def test_a_gat_takes_a_bipartite_graph(device, kind, has_receivers):
    layers = layers_of("GATConv", device, (WIDTH, 4), 3, heads=2, residual=True)
    edges = edge_list(NODES, 7, 30)

    def over(kind):
        return lambda layer, x, y: layer(
            (x, y if has_receivers else None),
            as_kind(kind, edges.to(x.device), NODES, 7),
            size=(NODES, 7),
        )

    inputs = [features(NODES, WIDTH), features(7, 4)]
    assert_agree(layers, device, inputs, over(kind), over("edge_index"))


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("GCNConv", {"flow": "target_to_source"}, "flow"),
        ("GCNConv", {"aggr": "std"}, "aggr=std"),
        ("GATConv", {"flow": "target_to_source"}, "flow"),
        ("GATConv", {"edge_dim": 2}, "edge_attr"),
    ],
)
def test_other_forms_take_pygs_path_and_refuse_a_graph(device, name, options, reason):
    layers, edges = layers_of(name, device, **options), with_loops()
    inputs = [features(NODES, WIDTH), features(edges.shape[1], 2)][: 1 + (reason == "edge_attr")]
    assert_agree(layers, device, inputs, *calls("edge_index", edges))
    with pytest.raises(ValueError, match=f"edge_index must be a tensor with {reason}"):
        calls("Graph", edges)[0](layers[0], *(each.to(device) for each in inputs))


def test_a_gat_returns_pygs_attention_weights_when_asked(device):
    def attention(layer, x):
        return layer(x, with_loops().to(x.device), return_attention_weights=True)[1][1]

    assert_agree(layers_of("GATConv", device, heads=2), device, [features(NODES, WIDTH)], attention)


def test_a_gat_drops_attention_only_in_training(device):
    layer, _ = layers_of("GATConv", device, dropout=0.5)
    arguments = features(NODES, WIDTH).to(device), with_loops().to(device)
    assert not torch.equal(layer(*arguments), layer(*arguments))
    assert torch.equal(layer.eval()(*arguments), layer(*arguments))


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if torch.is_tensor(result):
            self.elements = max(self.elements, result.untyped_storage().nbytes() // result.itemsize)
        return result


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("kind", ["edge_index", "Graph"])
def test_no_array_of_edges_by_width_is_made(device, name, kind):
    nodes, edges, width = 30, 800, 16
    arguments = (torch.nn.Linear(width, width),) if name == "GINConv" else (width, width)
    layer = layers_of(name, device, *arguments)[0]
    graph = as_kind(kind, edge_list(nodes, nodes, edges).to(device), nodes, nodes)
    x = features(nodes, width).to(device).requires_grad_()
    with LargestTensor() as largest:
        layer(x, graph).sum().backward()
    assert largest.elements <= 2 * (edges + nodes)


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
def test_a_graph_that_was_first_used_for_inference_or_a_plan_still_trains(device, name):
    layers, x = layers_of(name, device), features(NODES, WIDTH)
    graph = as_kind("Graph", with_loops().to(device))
    rowfold.plan(layers[0], x.to(device), graph)
    with torch.inference_mode():
        layers[0](x.to(device), graph)
    assert_agree(
        layers, device, [x], lambda layer, x: layer(x, graph), calls("Graph", with_loops())[1]
    )


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
@pytest.mark.parametrize("kind", ["edge_index", "Graph"])
def test_the_layers_compile_whole(device, name, kind):
    ours, theirs = layers_of(name, device)
    graph = as_kind(kind, with_loops().to(device))
    compiled = torch.compile(lambda x: ours(x, graph), fullgraph=True, backend="aot_eager")
    reference = calls(kind, with_loops())[1]
    assert_agree(
        (ours, theirs), device, [features(NODES, WIDTH)], lambda _, x: compiled(x), reference
    )


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
@pytest.mark.parametrize(("row", "node"), [(0, NODES), (1, NODES), (1, -1)])
def test_a_node_out_of_range_is_refused_by_its_row(name, row, node):
    edges = with_loops()
    edges[row, 2] = node
    with pytest.raises(ValueError, match=rf"^{name}: edge_index\[{row}\] must .* at position 2"):
        layers_of(name, "cpu")[0](features(NODES, WIDTH), edges)
