"""Top-k over an axis that is sharded across the ranks of a torch.distributed group.

Each rank selects k candidates in order of position, and one all-gather joins them in order of rank.
So the candidates stand in the order that they have in the whole row, and selecting from them again
breaks ties as one call on that row would. They travel as bytes, which every back end can carry.
"""

from math import prod
from typing import Any, Literal

from . import _topk
from ._arguments import axis_of, reworded
from ._framework import Array, framework_of

__all__ = ["topk"]

_NAME = "distributed.topk"


def topk(
    x: Array,
    k: int,
    *,
    group: object = None,
    axis: int = -1,
    largest: bool = True,
    order: Literal["value", "index", "any"] = "value",
    ties: Literal["first", "last"] = "first",
) -> _topk.TopK:
    """Return on every rank what `rowfold.topk` would of all the ranks' x, joined along `axis`.

    Every rank of the group must call it, with arguments that differ only in x's contents and its
    length along `axis`, which may be 0. The indices are int64, and count from rank 0's start.

    x: this rank's shard, a PyTorch tensor of any float or integer type.
    group: a torch.distributed process group, by default that of all the ranks.
    """
    import torch

    if not isinstance(x, torch.Tensor):
        raise TypeError(f"{_NAME}: x must be a PyTorch tensor, got {type(x).__name__}")
    arrays = framework_of(_NAME, "x", x)
    arrays.refuse_gradient(_NAME, x=x)
    axis = axis_of(_NAME, x, axis)
    ranks = _size_of(group)

    shard = x.movedim(axis, -1)
    values, positions = _select(
        shard, k, largest=largest, order="index", ties=ties, index_dtype="int32"
    )
    if arrays.is_planning():  # there is nothing to send
        return _topk.TopK(values, positions)
    length = x.new_full((1,), shard.shape[-1], dtype=torch.int64)
    lengths, positions, values = _gather([length, positions, values], group, ranks)

    starts = (lengths.cumsum(0) - lengths).repeat_interleave(positions.shape[-1] // ranks)
    values, mask, ids = (
        each.movedim(-1, axis) for each in (values, positions >= 0, positions + starts)
    )
    return _select(
        values, k, axis=axis, largest=largest, order=order, ties=ties, mask=mask, ids=ids
    )


def _size_of(group: object) -> int:
    import torch.distributed as dist

    if not (dist.is_available() and dist.is_initialized()):
        raise ValueError(
            f"{_NAME}: group must be initialised: call torch.distributed.init_process_group"
        )
    if group is None or isinstance(group, dist.ProcessGroup):
        return int(dist.get_world_size(group))
    if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError(f"{_NAME}: group must include this rank, {dist.get_rank()}, but does not")
    raise TypeError(f"{_NAME}: group must be a process group or None, got {type(group).__name__}")


def _select(x: Array, k: int, **settings: Any) -> _topk.TopK:
    try:
        return _topk.topk(x, k, **settings)
    except (TypeError, ValueError) as error:
        raise reworded(error, _NAME, "x", "x") from None


def _gather(tensors: list[Array], group: Any, ranks: int) -> list[Array]:
    """Each tensor of all the ranks, joined along its last axis, by one collective."""
    import torch
    import torch.distributed as dist

    fields = [tensor.flatten().view(torch.uint8) for tensor in tensors]
    message = torch.cat(fields)
    messages = message.new_empty(ranks * len(message))
    dist.all_gather_into_tensor(messages, message, group=group)

    joined = []
    received = messages.view(ranks, -1).split([len(field) for field in fields], dim=1)
    for tensor, field in zip(tensors, received, strict=True):
        *rows, width = tensor.shape
        by_row = field.view(ranks, prod(rows), width * tensor.element_size()).transpose(0, 1)
        aligned = by_row.clone(memory_format=torch.contiguous_format)
        joined.append(aligned.flatten().view(tensor.dtype).view(*rows, ranks * width))
    return joined
