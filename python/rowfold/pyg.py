"""PyTorch Geometric layers that fold each node's neighbours without building the messages."""

import inspect
from typing import Any, ClassVar

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from ._aggregate import aggregate
from ._fold import Op
from ._graph import Graph
from ._torch import TORCH
from ._transpose import blame_edge_list, sparse_rows

__all__ = ["FusedMessagePassing", "SAGEConv"]

_OPS: dict[str, Op] = {"max": "max", "min": "min", "sum": "sum", "add": "sum", "mean": "mean"}

# Where MessagePassing keeps the hooks that only its own `propagate` calls.
_HOOKS = tuple(
    f"_{step}_forward_{when}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate")
    for when in ("pre_hooks", "hooks")
)


class FusedMessagePassing(MessagePassing):
    """A base for layers whose message is `x_j`, or `edge_weight.view(-1, 1) * x_j`.

    List it before the layer: `class GINConv(FusedMessagePassing, torch_geometric.nn.GINConv)`.
    `propagate` then also takes a `rowfold.Graph`, and sends every kind of graph to
    `message_and_aggregate`. What cannot be fused takes PyG's own path.
    """

    _has_plain_messages: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG replaces an inherited `propagate` with generated code, but leaves a class's own.
        inherited = cls.propagate
        cls.propagate = inherited  # type: ignore[method-assign]
        overridden = {"message", "aggregate", "message_and_aggregate"} & {*vars(cls)}
        if FusedMessagePassing in cls.__bases__:  # listing it vouches for the message
            overridden.discard("message")
        if overridden:
            cls._has_plain_messages = False

    def propagate(self, edge_index: Any, size: Any = None, **kwargs: Any) -> Any:
        obstacle = self._obstacle(edge_index, kwargs)
        if obstacle is None:
            out = self.message_and_aggregate(edge_index, size=size, **kwargs)
            return self.update(out, **self.inspector.collect_param_data("update", kwargs))
        if isinstance(edge_index, Graph):
            raise ValueError(
                f"{type(self).__name__}: edge_index must be a tensor with {obstacle}, "
                "got a rowfold.Graph"
            )
        if self.flow == "target_to_source" and isinstance(kwargs.get("x"), tuple | list):
            # x[0] sends in the code that PyG generates for its layers, but x[1] in this method.
            kwargs["x"] = kwargs["x"][::-1]
        return MessagePassing.propagate(self, edge_index, size, **kwargs)

    def message_and_aggregate(
        self, adj_t: Any, x: Any, edge_weight: Any = None, size: Any = None
    ) -> Any:
        """Folds the neighbours' rows of x. A node that has none gets 0."""
        if not isinstance(adj_t, Tensor | Graph):  # torch_sparse's matrices
            inherited = super().message_and_aggregate
            takes_weights = "edge_weight" in inspect.signature(inherited).parameters
            return inherited(adj_t, x, edge_weight) if takes_weights else inherited(adj_t, x)
        first = x[0] if isinstance(x, tuple | list) else x
        if isinstance(adj_t, Graph):
            out = self._over_graph(adj_t, first, edge_weight)
        elif adj_t.layout != torch.strided:
            out = self._over_matrix(adj_t, first)
        else:
            out = self._over_edge_list(adj_t, x, edge_weight, size)
        return out.movedim(0, self.node_dim)

    def _obstacle(self, edge_index: Any, kwargs: dict[str, Any]) -> str | None:
        """What keeps this call from being fused, if anything. PyG refuses a malformed one."""
        if not isinstance(self.aggr, str) or self.aggr not in _OPS:
            return f"aggr={self.aggr}"
        if not self.fuse or self.explain:
            return "explain=True" if self.explain else "fuse=False"
        if not self._has_plain_messages:
            return "a subclass's own message or aggregate"
        if any(getattr(self, name, None) for name in _HOOKS):
            return "message-passing hooks"
        if "x" not in kwargs or any(name not in ("x", "edge_weight") for name in kwargs):
            return f"propagate's arguments {[*kwargs]}"
        if isinstance(edge_index, Tensor) and edge_index.layout == torch.strided:
            is_index = edge_index.dtype in (torch.int32, torch.int64)
            is_list = is_index and edge_index.ndim == 2 and edge_index.shape[0] == 2
            return None if is_list else "a malformed edge_index"
        if not isinstance(edge_index, Tensor | Graph):
            return "another library's matrix"
        return None if self.flow == "source_to_target" else f"flow={self.flow!r}"

    def _over_graph(self, graph: Graph, x: Tensor, edge_weight: Tensor | None) -> Any:
        if edge_weight is not None:
            edge_weight = self._in_order(edge_weight, graph.edge_order)
        x = x.movedim(self.node_dim, 0)
        return graph.aggregate(x, _OPS[self.aggr], **_keywords(x, edge_weight))

    # The compiler fails on the values of a sparse tensor.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _over_matrix(self, adj_t: Tensor, x: Tensor) -> Any:
        """As in PyG, the matrix's values are the weights."""
        rows = adj_t if adj_t.layout == torch.sparse_csr else adj_t.to_sparse_csr()
        self._require_nodes(x, rows.shape[1])
        return self._fold(rows.crow_indices(), rows.col_indices(), x, rows.values())

    def _over_edge_list(
        self, edge_index: Any, x: Any, edge_weight: Tensor | None, size: Any
    ) -> Any:
        """`size`, a pair x and the rows of edge_index go together, but x[0] always sends."""
        source, destination = (0, 1) if self.flow == "source_to_target" else (1, 0)
        if isinstance(edge_index, EdgeIndex):
            size, edge_index = edge_index.sparse_size(), edge_index.as_tensor()
        counts: list[Any] = [None, None] if size is None else [*size]
        is_pair = isinstance(x, tuple | list)
        senders = x[0] if is_pair else x
        for side, features in enumerate(x) if is_pair else [(source, x)]:
            if features is not None:
                self._require_nodes(features, counts[side])
                counts[side] = features.shape[self.node_dim]
        destinations = counts[source] if counts[destination] is None else counts[destination]

        layer, ids = type(self).__name__, edge_index.unbind()
        row_ptr, col_idx, order = sparse_rows(
            layer, f"edge_index[{destination}]", ids[source], ids[destination], destinations, TORCH
        )
        if edge_weight is not None:
            edge_weight = self._in_order(edge_weight, order)
        try:
            return self._fold(row_ptr, col_idx, senders, edge_weight)
        except ValueError:
            sources = senders.shape[self.node_dim]
            blame_edge_list(layer, f"edge_index[{source}]", ids[source], sources, TORCH)
            raise

    def _fold(self, row_ptr: Tensor, col_idx: Tensor, x: Tensor, weights: Tensor | None) -> Any:
        x = x.movedim(self.node_dim, 0)
        return aggregate(row_ptr, col_idx, x, _OPS[self.aggr], **_keywords(x, weights))

    def _require_nodes(self, x: Tensor, count: int | None) -> None:
        if count is not None and x.shape[self.node_dim] != count:
            raise ValueError(
                f"{type(self).__name__}: x must have the graph's {count} nodes in dimension "
                f"{self.node_dim}, got {x.shape[self.node_dim]}"
            )

    def _in_order(self, edge_weight: Tensor, order: Tensor | None) -> Tensor:
        weights = edge_weight.reshape(-1)
        if order is None:
            return weights
        if weights.shape != order.shape:
            raise ValueError(
                f"{type(self).__name__}: edge_weight must have one number for each of the "
                f"{len(order)} edges, got shape {[*edge_weight.shape]}"
            )
        return weights if TORCH.is_planning() else weights[order]


def _keywords(x: Tensor, weights: Tensor | None) -> dict[str, Any]:
    """Those that make `aggregate` answer as PyG does."""
    dtype = x.dtype if weights is None else torch.promote_types(x.dtype, weights.dtype)
    return {"weights": weights, "empty": 0, "dtype": dtype}


class SAGEConv(FusedMessagePassing, torch_geometric.nn.SAGEConv):
    """PyG's SAGEConv, with its arguments and state dict. `edge_index` may also be a Graph."""
