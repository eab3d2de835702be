"""A step as the arrays that the kernels read. They share a buffer, so one copy uploads them all."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .request import Sampling
from .scheduler import Chunk


class Shape(NamedTuple):
    """All that the host must know of a step, and so all that a graph fixes."""

    tokens: int
    rows: int  # one for each chunk, and then idle ones of one token
    width: int  # of the page table
    has_penalties: bool


class Batch(NamedTuple):
    slots: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    q_offsets: Tensor  # [rows + 1]
    last_tokens: Tensor  # [rows]: the index of each row's last token
    lengths: Tensor  # [rows], with this step's tokens
    next_slots: Tensor  # [rows]: where each sampled token goes
    page_table: Tensor  # [rows, width]
    sampling: dict[str, Any]  # arguments of `rowfold.sample`, each [rows]
    penalties: dict[str, Any]  # more of them


def pack(chunks: list[Chunk], shape: Shape, blank_page: int) -> Tensor:
    """An idle row has the slot -1 and no keys. A token that is not wanted goes to the slot -1."""
    slots: list[int] = []
    positions: list[int] = []
    rows = []
    page_table = np.full((shape.rows, shape.width), blank_page)
    for chunk, pages in zip(chunks, page_table, strict=False):
        sequence, start, end = chunk
        slots += sequence.slots[start:end]
        positions += range(start, end)
        next_slot = sequence.slots[end] if chunk.gives_token else -1
        request = sequence.request
        rows.append((end - start, end, len(request.prompt), next_slot, *request.sampling))
        pages[: len(sequence.pages)] = sequence.pages
    idle = shape.rows - len(chunks)
    slots += [-1] * idle
    positions += [0] * idle
    rows += [(1, 0, 0, -1, *Sampling())] * idle

    counts, lengths, prompt_lengths, next_slots, seeds, top_k, *reals = zip(*rows, strict=True)
    q_offsets = [0, *accumulate(counts)]
    last_tokens = [offset - 1 for offset in q_offsets[1:]]
    signed_seeds = [(seed + 2**63) % 2**64 - 2**63 for seed in seeds]
    integers = [*slots, *positions, *q_offsets, *last_tokens, *lengths, *prompt_lengths]
    integers += *next_slots, *signed_seeds, *top_k
    parts = np.array(integers), np.array(reals, np.float64).view(np.int64), page_table
    return torch.from_numpy(np.concatenate(parts, axis=None))


def unpack(buffer: Tensor, shape: Shape) -> Batch:
    """Return views of what `pack` made, on any device."""
    tokens, rows, width, _ = shape
    slots, positions, q_offsets, columns, reals, page_table = buffer.split_with_sizes(
        (tokens, tokens, rows + 1, 6 * rows, 6 * rows, rows * width)
    )
    last_tokens, lengths, prompt_lengths, next_slots, seeds, top_k = columns.view(-1, rows).unbind()
    settings = seeds, top_k, *reals.view(torch.float64).view(-1, rows).unbind()
    sampling = dict(zip(Sampling._fields, settings, strict=True), step=lengths)
    penalties = {name: sampling.pop(name) for name in Sampling._fields if name.endswith("penalty")}
    return Batch(
        slots, positions, q_offsets, last_tokens, lengths, next_slots, page_table.view(rows, width),
        sampling, penalties | {"prompt_lengths": prompt_lengths},
    )  # fmt: skip
