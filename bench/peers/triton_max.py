"""Row max and argmax in Triton, for a contiguous matrix of under 2^31 finite elements.

A program folds a tile of rows over one part of their length. Rows too few to fill the GPU are cut
into several parts, whose winners a second launch folds. NaN gets no care, which favours this peer.
"""

import torch
import triton
import triton.language as tl

from bench.peers.triton_tiles import Tiling


def _fold(
    x: tl.tensor,
    x_indices: tl.tensor,  # in the second launch of an argmax, where each element of x came from
    values: tl.tensor,  # this, `indices` and `x_indices` may be None
    indices: tl.tensor,
    ROWS: tl.constexpr,
    LENGTH: tl.constexpr,
    PART_LENGTH: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0) * TILE_ROWS + tl.arange(0, TILE_ROWS)
    part = tl.program_id(1)
    best = tl.full((TILE_ROWS, TILE_COLUMNS), float("-inf"), tl.float32)
    found_at = tl.zeros((TILE_ROWS, TILE_COLUMNS), tl.int32)
    for step in range(0, PART_LENGTH, TILE_COLUMNS):
        column = part * PART_LENGTH + step + tl.arange(0, TILE_COLUMNS)[None, :]
        inside = (row[:, None] < ROWS) & (column < LENGTH)
        tile = tl.load(x + row[:, None] * LENGTH + column, inside, float("-inf")).to(tl.float32)
        found_at = tl.where(tile > best, column, found_at)
        best = tl.maximum(best, tile)

    greatest = tl.max(best, 1)
    slot = row * tl.num_programs(1) + part
    if values is not None:
        tl.store(values + slot, greatest, row < ROWS)
    if indices is not None:
        first = tl.min(tl.where(best == greatest[:, None], found_at, LENGTH), 1)
        if x_indices is not None:
            first = tl.load(x_indices + row * LENGTH + first, row < ROWS)
        tl.store(indices + slot, first, row < ROWS)


fold = triton.jit(_fold)


def row_max(x: torch.Tensor, tiling: Tiling, wants_index: bool) -> torch.Tensor:
    rows = len(x)
    out = x.new_empty(rows, dtype=torch.int32 if wants_index else x.dtype)
    x_indices = None
    if tiling.parts > 1:
        winners = x.new_empty((rows, tiling.parts))
        x_indices = torch.empty_like(winners, dtype=torch.int32) if wants_index else None
        _launch(tiling, x, None, winners, x_indices)
        x, tiling = winners, Tiling(1, triton.next_power_of_2(tiling.parts))
    _launch(tiling, x, x_indices, *((None, out) if wants_index else (out, None)))
    return out


def _launch(tiling: Tiling, x: torch.Tensor, *others: torch.Tensor | None) -> None:
    rows, length = x.shape
    part_length = triton.cdiv(length, tiling.parts * tiling.columns) * tiling.columns
    grid = (triton.cdiv(rows, tiling.rows), tiling.parts)
    sizes = (rows, length, part_length, tiling.rows, tiling.columns)
    fold[grid](x, *others, *sizes, num_warps=tiling.warps)
