"""Top-k by a stable sort, for inputs without NaN, and the comparisons with it."""

from dataclasses import dataclass
from functools import cached_property

import torch

from bench.data import Shape
from bench.references.compare import require_equal
from bench.views import for_torch
from bench.workload import WrongResultError

Selection = tuple[torch.Tensor, torch.Tensor]  # values and indices, with k in place of the axis

CHUNK_ELEMENTS = 1 << 25  # bounds the memory that a sort takes


@dataclass(frozen=True)
class Problem:
    """The k largest of each row of x, of its first `lengths`, or of each segment of a flat x."""

    x: torch.Tensor
    k: int
    offsets: torch.Tensor | None = None
    lengths: torch.Tensor | None = None
    axis: int = -1

    def as_rows(self, array: torch.Tensor) -> torch.Tensor:
        """Return x or a result as a contiguous matrix, with the axis last."""
        return array.movedim(self.axis, -1).reshape(-1, array.shape[self.axis]).contiguous()

    @cached_property
    def bounds(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each segment begins and ends in the flattened rows of x."""
        if self.offsets is not None:
            return self.offsets[:-1].long(), self.offsets[1:].long()
        length = self.x.shape[self.axis]
        begins = torch.arange(0, self.x.numel(), length, device=self.x.device)
        return begins, begins + (length if self.lengths is None else self.lengths)

    @cached_property
    def expected(self) -> Selection:
        begins, _ = self.bounds
        if self.offsets is None:
            positions = self._sort_rows() + begins[:, None]
        else:
            positions = self._sort_segments()[self.leading_positions()]
        indices = (positions - begins[:, None]).masked_fill(self.padding(), -1)
        values = self.as_rows(self.x).flatten()[positions]
        return values.masked_fill(self.padding(), -torch.inf), indices

    def padding(self) -> torch.Tensor:
        """Mark the slots of the result that their segment is too short to fill."""
        begins, ends = self.bounds
        return torch.arange(self.k, device=self.x.device) >= (ends - begins)[:, None]

    def leading_positions(self) -> torch.Tensor:
        """Return each segment's first k positions in the flattened x, and 0 for padding."""
        positions = self.bounds[0][:, None] + torch.arange(self.k, device=self.x.device)
        return positions.masked_fill(self.padding(), 0)

    def check_exactly(self, result: Selection, order: str) -> None:
        """Require the reference's indices and bits; under order="any", in any order."""
        result, expected = (self.as_rows(result[0]), self.as_rows(result[1])), self.expected
        require_equal("padding", result[1] == -1, expected[1] == -1)
        if order == "any":
            result, expected = _by_index(result), _by_index(expected)
        require_equal("indices", result[1].long(), expected[1])
        require_equal("value bytes", result[0].view(torch.uint8), expected[0].view(torch.uint8))

    def check_values(self, values: torch.Tensor) -> None:
        """Require the same multiset of values, which leaves a peer free to break ties its way."""
        ordered = self.as_rows(values).sort(descending=True).values
        require_equal("sorted values", ordered, self.expected[0])

    def _sort_rows(self) -> torch.Tensor:
        keys = self.as_rows(self.x)
        if self.lengths is not None:
            columns = torch.arange(keys.shape[1], device=keys.device)
            keys = keys.masked_fill(columns >= self.lengths[:, None], -torch.inf)
        chunks = torch.split(keys, max(1, CHUNK_ELEMENTS // keys.shape[1]))
        best = torch.cat([_ranking(chunk)[:, : self.k].clone() for chunk in chunks])
        return torch.nn.functional.pad(best, (0, self.k - best.shape[1]))

    def _sort_segments(self) -> torch.Tensor:
        """Sort by key, and then stably by segment. The segments must cover x."""
        by_key = _ranking(self.x)
        segment_of = torch.bucketize(by_key, self.bounds[1], right=True, out_int32=True)
        return by_key[segment_of.argsort(stable=True)]


def empty_selection(like: torch.Tensor, shape: Shape, axis: int, k: int) -> Selection:
    """Return the outputs for an input of this shape, with int32 indices."""
    sizes = [*shape]
    sizes[axis] = k
    return like.new_empty(sizes), like.new_empty(sizes, dtype=torch.int32)


def check_by_threshold(x: torch.Tensor, axis: int, result: Selection, order: str) -> None:
    """Require what `Problem.check_exactly` does, of whole rows, without the cost of a sort.

    k distinct elements are the best k just if they are all that rank no lower than their worst.
    """
    x, values = (for_torch(array).movedim(axis, -1) for array in (x, result[0]))
    indices = result[1].movedim(axis, -1)
    length = x.shape[-1]
    require_equal("indices, held to their row,", indices, indices.clamp(0, length - 1))
    places = indices.long()
    require_equal("value bytes", _bytes(values), _bytes(x.gather(-1, places)))
    selected = torch.zeros_like(x, dtype=torch.bool).scatter_(-1, places, True)
    if selected.count_nonzero() != indices.numel():
        raise WrongResultError("an index is repeated")

    threshold = values.amin(-1, keepdim=True)
    last_tie = indices.where(values == threshold, -1).amax(-1, keepdim=True)
    positions = torch.arange(length, dtype=indices.dtype, device=x.device)
    reaching = (x == threshold).logical_and_(positions <= last_tie).logical_or_(x > threshold)
    require_equal("selected", selected, reaching)

    in_order = indices[..., :-1] < indices[..., 1:]
    if order == "value":
        earlier, later = values[..., :-1], values[..., 1:]
        in_order = (earlier > later) | (earlier == later) & in_order
    if order != "any" and not in_order.all():
        raise WrongResultError(f"the results are not in order of {order}")


def _bytes(values: torch.Tensor) -> torch.Tensor:
    return values.flatten().contiguous().view(torch.uint8)


def _ranking(keys: torch.Tensor) -> torch.Tensor:
    return (keys + 0.0).argsort(dim=-1, descending=True, stable=True)  # the sum turns -0 into +0


def _by_index(selection: Selection) -> Selection:
    values, indices = selection
    indices, order = indices.sort()
    return values.gather(1, order), indices
