"""Small graphs, and the comparison of a layer with its twin in PyTorch Geometric."""

import copy

import torch
import torch_geometric.nn as pyg
from torch_geometric import EdgeIndex

import rowfold
from rowfold.pyg import FusedMessagePassing, SAGEConv
from tests.frameworks.test_torch import normal

NODES, WIDTH = 12, 5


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


class GraphConv(FusedMessagePassing, pyg.GraphConv):
    pass


def aggregate(self, inputs, index, dim_size):
    return 2 * self.aggr_module(inputs, index, dim_size=dim_size)
