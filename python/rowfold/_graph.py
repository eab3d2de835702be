"""A graph that is prepared once and aggregated over many times.

A pickle names this module, the class and its attributes, so they must keep their names.
"""

from typing import Self

from ._arrays import Array, outputs_like
from ._faults import deferring_faults
from ._fold import Op
from ._frameworks.base import Framework
from ._frameworks.lookup import framework_of
from ._ops.aggregate import fold_neighbours
from ._ops.arguments import as_integer
from ._ops.transpose import blame_edge_list, sparse_rows, transposed
from ._transpose import Transpose


class Graph:
    """Sparse rows, with the transpose that gradients need.

    A graph never changes: it keeps copies of the arrays that it is given, and hands out copies.
    Building one does not wait for a GPU.

    row_ptr, col_idx: as for `aggregate`.
    sources: how many rows x will have.
    """

    def __init__(self, row_ptr: Array, col_idx: Array, sources: int) -> None:
        arrays = framework_of("Graph", "row_ptr", row_ptr)
        sources = _as_count("Graph", "sources", sources)
        self._transpose = transposed("Graph", "col_idx", row_ptr, col_idx, sources, arrays)
        self._row_ptr = _copied(row_ptr)
        self._col_idx = _copied(col_idx)
        self._edge_order: Array | None = None

    @classmethod
    def from_edges(
        cls,
        source_ids: Array,
        destination_ids: Array,
        sources: int,
        destinations: int | None = None,
    ) -> Self:
        """The graph with an edge from source_ids[i] to destination_ids[i] for each i.

        Edges are grouped by destination and otherwise keep their order; see `edge_order`.
        By default there are as many destinations as sources.
        """
        function = "Graph.from_edges"
        arrays = framework_of(function, "source_ids", source_ids)
        sources = _as_count(function, "sources", sources)
        if destinations is None:
            destinations = sources
        destinations = _as_count(function, "destinations", destinations)
        _require_alike(function, source_ids, destination_ids, arrays)
        row_ptr, col_idx, order = sparse_rows(
            function, "destination_ids", source_ids, destination_ids, destinations, arrays
        )
        try:
            with deferring_faults():
                graph = cls(row_ptr, col_idx, sources)
        except (TypeError, ValueError):
            blame_edge_list(function, "source_ids", source_ids, sources, arrays)
            raise
        graph._edge_order = order
        return graph

    @property
    def sources(self) -> int:
        count: int = self._transpose.source_ptr.shape[0] - 1
        return count

    @property
    def destinations(self) -> int:
        count: int = self._row_ptr.shape[0] - 1
        return count

    @property
    def edges(self) -> int:
        count: int = self._col_idx.shape[0]
        return count

    @property
    def row_ptr(self) -> Array:
        return _copied(self._row_ptr)

    @property
    def col_idx(self) -> Array:
        return _copied(self._col_idx)

    @property
    def edge_order(self) -> Array | None:
        """After `from_edges`, where each edge was in the list; otherwise None.

        Weights in the list's order become `weights[graph.edge_order]`.
        """
        return None if self._edge_order is None else _copied(self._edge_order)

    def aggregate(
        self,
        x: Array,
        op: Op = "max",
        *,
        weights: Array | None = None,
        empty: float | None = None,
        return_indices: bool = False,
        dtype: object = None,
        index_dtype: object = None,
        out: Array | tuple[Array, Array] | None = None,
    ) -> Array:
        """`rowfold.aggregate` over this graph."""
        arrays = framework_of("aggregate", "x", x)
        if not isinstance(self._row_ptr, arrays.array_type):
            wanted = framework_of("aggregate", "row_ptr", self._row_ptr).array_name
            raise TypeError(
                f"aggregate: x must be a {wanted} like the graph's, got a {arrays.array_name}"
            )
        if x.ndim > 0 and x.shape[0] != self.sources:
            raise ValueError(
                f"aggregate: x must have a row for each of the graph's {self.sources} sources, "
                f"got {x.shape[0]}"
            )
        return fold_neighbours(
            self._row_ptr, self._col_idx, self._transpose,
            x, op, weights, empty, return_indices, dtype, index_dtype, out,
        )  # fmt: skip

    def to(self, device: object) -> Self:
        """The same graph on another of PyTorch's devices."""
        held = framework_of("Graph.to", "row_ptr", self._row_ptr).array_name
        if held != "PyTorch tensor":
            raise TypeError(f"Graph.to: the graph must hold PyTorch tensors, got {held}s")
        moved = object.__new__(type(self))  # torch.compile cannot trace copy.copy
        moved._row_ptr = self._row_ptr.to(device=device)
        moved._col_idx = self._col_idx.to(device=device)
        moved._transpose = Transpose(*(array.to(device=device) for array in self._transpose))
        moved._edge_order = None if self._edge_order is None else self._edge_order.to(device=device)
        return moved

    def __repr__(self) -> str:
        sizes = f"sources={self.sources}, destinations={self.destinations}, edges={self.edges}"
        return f"Graph({sizes})"


def _as_count(function: str, name: str, value: int) -> int:
    if type(value) is not int or value >= 2**63:
        value = as_integer(function, name, value)
    if value < 0:
        raise ValueError(f"{function}: {name} must be at least 0, got {value}")
    return value


def _require_alike(
    function: str, source_ids: Array, destination_ids: Array, arrays: Framework
) -> None:
    """No C call takes both, so C cannot check this."""
    arrays.require_array(function, "destination_ids", destination_ids)
    if destination_ids.shape != source_ids.shape:
        raise ValueError(
            f"{function}: destination_ids must have shape {[*source_ids.shape]} like source_ids, "
            f"got {[*destination_ids.shape]}"
        )
    wanted, got = (getattr(ids, "device", None) for ids in (source_ids, destination_ids))
    if got != wanted:
        raise ValueError(
            f"{function}: destination_ids must be on {wanted} like source_ids, got {got}"
        )


def _copied(array: Array) -> Array:
    (duplicate,) = framework_of("Graph", "array", array).empty(array, outputs_like(array))
    duplicate[...] = array
    return duplicate
