"""Folds over a graph's neighbours and their gradients, for finite inputs, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from bench.references.compare import Sums, require_equal

CHUNK_ELEMENTS = 1 << 25  # the most that is gathered at once
FIRST_SPAN = 4


class Maxima(NamedTuple):
    values: torch.Tensor  # -inf without edges
    edges: torch.Tensor  # the first that wins, or -1


class Transpose(NamedTuple):
    source_ptr: torch.Tensor
    destinations: torch.Tensor
    edges: torch.Tensor


@dataclass(frozen=True)
class Problem:
    """A graph in sparse rows, which cover its edges, and features [sources, width]."""

    row_ptr: torch.Tensor
    col_idx: torch.Tensor | None  # without it, edge e comes from source e
    x: torch.Tensor

    @property
    def out_shape(self) -> tuple[int, int]:
        return len(self.row_ptr) - 1, self.x.shape[1]

    @cached_property
    def maxima(self) -> Maxima:
        values = self.x.new_full(self.out_shape, -torch.inf)
        winners = self.row_ptr.new_full(self.out_shape, -1)
        for rows, edges, features in self._chunks(padding=-torch.inf):
            best, slots = features.max(1)
            better = best > values[rows]
            values[rows] = best.where(better, values[rows])
            winners[rows] = edges.gather(1, slots).to(winners.dtype).where(better, winners[rows])
        return Maxima(values, winners)

    @cached_property
    def sums(self) -> Sums:
        totals = self.x.new_zeros(self.out_shape, dtype=torch.float64)
        magnitudes = self.x.new_zeros(self.out_shape, dtype=torch.float32)
        for rows, _, features in self._chunks(padding=0):
            totals[rows] += features.sum(1, dtype=torch.float64)
            magnitudes[rows] += features.abs_().sum(1, dtype=torch.float32)
        return Sums(totals, magnitudes)

    @cached_property
    def transpose(self) -> Transpose:
        assert self.col_idx is not None
        sources, edges = self.col_idx.sort(stable=True)
        each_source = torch.arange(len(self.x) + 1, dtype=sources.dtype, device=sources.device)
        source_ptr = torch.searchsorted(sources, each_source, out_int32=True)
        return Transpose(source_ptr, self.edge_destinations()[edges], edges.int())

    def edge_destinations(self) -> torch.Tensor:
        return torch.repeat_interleave(self.row_ptr.diff())

    def sources_of(self, edges: torch.Tensor) -> torch.Tensor:
        return edges if self.col_idx is None else self.col_idx[edges]

    def reversed(self, grad_out: torch.Tensor) -> "Problem":
        """Return the problem whose sums are the gradient of this one's sums."""
        return Problem(self.transpose.source_ptr, self.transpose.destinations, grad_out)

    def gradient_of_maxima(self, grad_out: torch.Tensor) -> Sums:
        winners = self.maxima.edges
        sources = self.sources_of(winners.clamp(min=0)).long()
        terms = grad_out.masked_fill(winners < 0, 0)
        return Sums(
            torch.zeros_like(self.x, dtype=torch.float64).scatter_add_(0, sources, terms.double()),
            torch.zeros_like(self.x).scatter_add_(0, sources, terms.abs_()),
        )

    def check(self, op: str, found: torch.Tensor) -> None:
        if op == "sum":
            self.sums.check(found)
        else:
            require_equal("maxima", found, self.maxima.values)

    def _chunks(self, padding: float) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Yield distinct rows, a span of edges for each, and features [rows, span, width].

        A row's spans come in order. They double in length, so that a heavy row takes few steps
        and a light one little padding.
        """
        begins, ends = self.row_ptr[:-1].long(), self.row_ptr[1:].long()
        chunk_edges = max(1, CHUNK_ELEMENTS // self.x.shape[1])
        unfinished, done = torch.arange(len(begins), device=begins.device), 0
        while len(unfinished := unfinished[begins[unfinished] + done < ends[unfinished]]):
            span = min(max(done, FIRST_SPAN), chunk_edges)
            steps = torch.arange(done, done + span, device=begins.device)
            for rows in torch.split(unfinished, chunk_edges // span):
                edges = begins[rows, None] + steps
                absent = edges >= ends[rows, None]
                features = self.x[self.sources_of(edges.masked_fill(absent, 0))]
                yield rows, edges, features.masked_fill_(absent[..., None], padding)
            done += span
