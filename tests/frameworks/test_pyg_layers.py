"""Every layer of PyTorch Geometric, mixed with FusedMessagePassing, over every form of graph."""

import inspect
import itertools
import re

import pytest
import torch
import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from rowfold.pyg import FusedMessagePassing
from tests.frameworks.test_pyg import as_kind, edge_list

pytestmark = pytest.mark.filterwarnings("ignore")

NODES, EDGES, WIDTH = 7, 20, 4
RELATION = ("a", "to", "a")
MODULES = {
    layer.__name__: layer
    for layer in vars(pyg.conv).values()
    if isinstance(layer, type) and issubclass(layer, torch.nn.Module)
}
LAYERS = [name for name, layer in MODULES.items() if pyg.MessagePassing in layer.__mro__[1:]]
MATRICES = ["csr", "coo", "uncoalesced coo", "csc"]
FORMS = ["edge_index", "EdgeIndex", "sorted EdgeIndex", "Graph", *MATRICES]

# A new layer fails until each argument that it requires is named here or in `inputs`.
ARGUMENTS = {
    **dict.fromkeys(("in_channels", "out_channels", "channels", "hidden_channels"), WIDTH),
    **dict.fromkeys(("K", "k", "num_layers", "kernel_size", "filter_size", "num_relations"), 2),
    **dict.fromkeys(("num_node_types", "num_edge_types", "edge_type_emb_dim"), 2),
    **dict.fromkeys(("dim", "edge_dim", "edge_attr_emb_dim"), WIDTH),
    **dict.fromkeys(("space_dimensions", "propagate_dimensions"), 2),
    "alpha": 0.3,
    "first_aggr": True,
    "metadata": (["a"], [RELATION]),
    "aggregators": ["mean", "max"],
    "scalers": ["identity"],
    "deg": torch.tensor([1, 2, 3]),
}
NETWORKS = {
    "EdgeConv": {"nn": (2 * WIDTH, WIDTH)},
    "DynamicEdgeConv": {"nn": (2 * WIDTH, WIDTH)},
    "GINConv": {"nn": (WIDTH, WIDTH)},
    "GINEConv": {"nn": (WIDTH, WIDTH)},
    "NNConv": {"nn": (WIDTH, WIDTH * WIDTH)},
    "PointGNNConv": {"mlp_h": (WIDTH, 3), "mlp_f": (WIDTH + 3, WIDTH), "mlp_g": (WIDTH, WIDTH)},
}
NEEDS_EDGE_FEATURES = {"GINEConv", "GMMConv", "HEATConv", "NNConv", "PDNConv", "SplineConv"}

# Beside the defaults, each of these is tried on every layer that takes it.
OPTIONS = [
    {"flow": "target_to_source"},
    {"aggr": "max"},
    {"normalize": False, "add_self_loops": False},
    {"combine_root": "self_loop"},
    {"first_aggr": False},
]
TAKE_A_GRAPH = {"GatedGraphConv", "GINConv", "GraphConv", "SAGEConv", "SignedConv", "SimpleConv"}
TAKE_A_GRAPH_UNNORMALISED = {"APPNP", "GCNConv", "GCN2Conv", "LGConv", "PDNConv", "TAGConv"}
FUSED = {
    *TAKE_A_GRAPH,
    *TAKE_A_GRAPH_UNNORMALISED,
    *(
        "ARMAConv",
        "ClusterGCNConv",
        "MFConv",
        "MixHopConv",
        "SGConv",
        "SSGConv",
        "WLConvContinuous",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """Waking PyTorch's threads would take most of the time of these tiny calls."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def mixed(name):
    return type(name, (FusedMessagePassing, MODULES[name]), {})


def build(layer_class, **options):
    torch.manual_seed(0)
    name = layer_class.__name__
    arguments = {key: torch.nn.Linear(*sizes) for key, sizes in NETWORKS.get(name, {}).items()}
    arguments |= {"num_heads": 2} if name == "EGConv" else {}
    for key, parameter in inspect.signature(MODULES[name]).parameters.items():
        is_named = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        if is_named and parameter.default is parameter.empty and key not in arguments:
            arguments[key] = ARGUMENTS[key]
    return layer_class(**arguments | options).double().eval()


def inputs(layer, form, is_weighted, destinations):
    """The arguments of `forward`. With a number of destinations, the features are a pair."""
    name, generator = type(layer).__name__, torch.Generator().manual_seed(0)

    def random(*shape):
        return torch.rand(shape, dtype=torch.float64, generator=generator)

    def per_node(*shape):
        first = random(NODES, *shape)
        return first if destinations is None else (first, random(destinations, *shape))

    sizes = NODES, destinations or NODES
    edges, weights = edge_list(*sizes, EDGES), random(EDGES) + 0.5
    if name == "MeshCNNConv":  # Each node has four neighbours.
        nodes = torch.arange(sizes[1]).repeat_interleave(4)
        edges = torch.stack([(nodes + torch.arange(len(nodes)) % 4) % NODES, nodes])
        weights = random(len(nodes))
    if form == "sorted EdgeIndex":
        graph = EdgeIndex(edges, sparse_size=sizes).sort_by("col")[0]
    else:
        graph = as_kind(form.split()[-1], edges, *sizes, weights if is_weighted else None)
        graph = graph.coalesce() if form == "coo" else graph
    is_doubled = name == "SignedConv" and not layer.first_aggr
    x = per_node(2, WIDTH) if name == "DNAConv" else per_node(WIDTH * (1 + is_doubled))
    known = {
        **dict.fromkeys(("edge_index", "pos_edge_index", "neg_edge_index"), graph),
        "hyperedge_index": graph,
        "edge_index_dict": {RELATION: graph},
        "x": x,
        "x_dict": {"a": x},
        "x_0": random(NODES, WIDTH),
        "pos": per_node(3),
        "normal": per_node(3),
        "node_type": torch.arange(NODES) % 2,
        "edge_type": torch.arange(EDGES) % 2,
        "edge_weight": weights if is_weighted else None,
        "edge_attr": random(EDGES, WIDTH) if name in NEEDS_EDGE_FEATURES else None,
    }
    parameters = inspect.signature(layer.forward).parameters
    return {
        key: known[key]
        for key, parameter in parameters.items()
        if key in known or parameter.default is parameter.empty
    }


def attempt(layer, *case):
    arguments = inputs(layer, *case)
    try:
        with torch.no_grad():
            return layer(**arguments)
    except Exception as error:
        return error


def twins(name):
    """The mixed layer and PyG's, with each set of options that PyG accepts."""
    if name == "FusedGATConv":
        pytest.skip("it needs dgNN, and takes no form of graph but that library's")
    try:
        theirs = build(MODULES[name])
        theirs(**inputs(theirs, "edge_index", False, None))
    except ImportError as error:
        pytest.skip(str(error))
    layer_class = mixed(name)
    yield build(layer_class), theirs
    accepted = {*inspect.signature(MODULES[name]).parameters, "flow", "aggr"}
    for options in OPTIONS:
        if next(iter(options)) in accepted:
            options = {key: value for key, value in options.items() if key in accepted}
            try:
                theirs = build(MODULES[name], **options)
            except TypeError:  # The layer fixes this option itself.
                continue
            yield build(layer_class, **options), theirs


def expectation(theirs, form, *case):
    """Where PyG fails on one form of a graph, its answer for another that means the same."""
    alike = ["csr"] if form in MATRICES else []
    for other in [form] * (form != "Graph") + alike + ["edge_index"]:
        expected = attempt(theirs, other, *case)
        if not isinstance(expected, Exception):
            return expected
    raise expected


@pytest.mark.parametrize("name", LAYERS)
def test_a_mixed_layer_equals_pygs_or_says_why_it_takes_no_graph(name):
    refusal = f"{name}: edge_index must be a tensor with .+, got a rowfold.Graph"
    for ours, theirs in twins(name):
        takes_weights = "edge_weight" in inspect.signature(theirs.forward).parameters
        takes_pairs = not isinstance(attempt(theirs, "edge_index", False, NODES), Exception)
        weightings = (False, True) if takes_weights else (True,)
        destinations = (None, NODES, NODES - 2) if takes_pairs else (None,)
        for form, *case in itertools.product(FORMS, weightings, destinations):
            where = f"{form}, (weighted, destinations) = {case}, {ours.flow}, {ours.aggr}"
            found = attempt(ours, form, *case)
            if not isinstance(found, Exception):
                expected = expectation(theirs, form, *case)
                torch.testing.assert_close(found, expected, msg=f"{where}: not PyG's result")
            elif not re.fullmatch(refusal, str(found)):
                expected = attempt(theirs, "edge_index" if form == "Graph" else form, *case)
                assert isinstance(expected, Exception), f"{where}: {found!r}"


@pytest.mark.parametrize("name", LAYERS)
def test_a_mixed_layer_is_explained_and_hooked_as_pygs_is(name):
    def outcomes(layer):
        set_masks(layer, torch.linspace(-1, 1, EDGES), edge_list(NODES, NODES, EDGES))
        yield attempt(layer, "edge_index", True, None)
        clear_masks(layer)
        if layer.aggr_module is not None:
            layer.aggr_module.register_forward_hook(lambda module, inputs, out: 2 * out)
        yield attempt(layer, "edge_index", True, None)

    for ours, theirs in itertools.islice(twins(name), 2):  # each direction of flow
        for found, expected in zip(outcomes(ours), outcomes(theirs), strict=True):
            if not isinstance(expected, Exception):  # PyG cannot explain every layer.
                torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", sorted(FUSED))
def test_a_layer_with_a_plain_message_is_fused_and_has_pygs_gradients(name):
    def gradients(layer):
        arguments = inputs(layer, "edge_index", True, None)
        given = [
            arguments[key].requires_grad_() for key in ("x", "edge_weight") if key in arguments
        ]
        out = layer(**arguments).square().sum()
        return torch.autograd.grad(out, [*given, *layer.parameters()], allow_unused=True)

    ours = build(mixed(name))
    ours._collect = None  # PyG's own path would call it
    torch.testing.assert_close(gradients(ours), gradients(build(MODULES[name])))


@pytest.mark.parametrize("name", sorted(TAKE_A_GRAPH | TAKE_A_GRAPH_UNNORMALISED))
def test_a_layer_that_does_not_read_the_edges_takes_a_graph(name):
    options = {} if name in TAKE_A_GRAPH else {"normalize": False}
    layer = build(mixed(name), **options)
    layer(**inputs(layer, "Graph", True, None))


@pytest.mark.parametrize("name", sorted(MODULES.keys() - {*LAYERS, "MessagePassing"}))
def test_a_layer_that_passes_no_messages_cannot_be_mixed(name):
    with pytest.raises(TypeError, match=f"must be a MessagePassing, got {name}"):
        mixed(name)
