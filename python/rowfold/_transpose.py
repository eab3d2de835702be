"""A graph's transpose. A pickle names the module of its class, so this must not move."""

from typing import NamedTuple

from ._arrays import Array


class Transpose(NamedTuple):
    """The edges grouped by source, as rf_transpose_graph writes them."""

    source_ptr: Array
    destinations: Array
    edges: Array
