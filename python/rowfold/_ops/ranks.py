"""What the ranks of a process group exchange: first a header of fixed size, and then their data.

Ranks that disagree would send data of different sizes or meanings, so the headers are compared
first. Gloo's are on the host, where every rank can raise. NCCL's are on the GPU, which must not be
waited for, so there a disagreement becomes bad index data.
"""

import re
from math import prod
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._faults import deferring_faults, translators
from .._frameworks.torch import TORCH
from .topk import topk, topk_outputs

NAME = "distributed.topk"
ORDERS = ("value", "index", "any")

#: A header is four 64-bit words. The first is the shard's length, and these name the other bytes.
_SETTINGS = ("x's type", "axis", "largest", "order", "ties")
_BYTES = (*["k"] * 8, *["x's other dimensions"] * 8, *_SETTINGS, "", "", "refused")
_REFUSED = 1 << 56

_TYPES = sorted({each for each in vars(torch).values() if isinstance(each, torch.dtype)}, key=str)

#: A negative row_k is bad index data, whose message has the number. This one stands for byte 0.
_FIRST_CODE = -(2**62) - 2**40


def size_of(group: object) -> int:
    if not dist.is_initialized():
        raise ValueError(
            f"{NAME}: group must be initialised: call torch.distributed.init_process_group"
        )
    if group is None or isinstance(group, dist.ProcessGroup):
        return int(dist.get_world_size(group))
    if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError(f"{NAME}: group must include this rank, {dist.get_rank()}, but does not")
    raise TypeError(f"{NAME}: group must be a process group or None, got {type(group).__name__}")


def header_of(shard: Tensor, k: int, axis: int, largest: bool, order: str, ties: str) -> list[int]:
    """`shard` has its axis last."""
    digest = shard.ndim
    for extent in shard.shape[:-1]:
        digest = (digest * 1_000_003 + extent) % (2**42 - 11)
    settings = (
        _TYPES.index(shard.dtype),
        -axis,
        int(largest),
        ORDERS.index(order),
        ("first", "last").index(ties),
    )
    return [shard.shape[-1], k, digest, sum(byte << 8 * at for at, byte in enumerate(settings))]


def exchange_headers(header: list[int], x: Tensor, group: Any, ranks: int) -> tuple[Tensor, Tensor]:
    """Every rank's length, and whether all agree, both on x's device."""
    on_host = not x.is_cuda or _backend_for("cuda", group) == "gloo"
    headers = _all_headers(header, "cpu" if on_host else x.device, group, ranks)
    return headers[:, 0].to(x.device), _compare_headers(headers).to(x.device)


def announce_refusal(x: object, group: Any, ranks: int) -> None:
    """Let the other ranks raise too, if they compare headers on the host."""
    if _backend_for("cuda" if getattr(x, "is_cuda", False) else "cpu", group) == "gloo":
        _all_headers([0, 0, 0, _REFUSED], "cpu", group, ranks)


def candidates(shard: Tensor, k: int, largest: bool, ties: str) -> tuple[Tensor, Tensor]:
    """A shard's best k in order of position.

    An earlier call's fault must wait, or the other ranks would be left alone in the collectives.
    """
    with deferring_faults():
        return topk(shard, k, largest=largest, order="index", ties=ties, index_dtype="int32")  # type: ignore[arg-type]


#: torch.compile cannot trace the deferral, so it gets the function as an operator.
compiled_candidates = torch.library.custom_op("rowfold::candidates", candidates, mutates_args=())


@compiled_candidates.register_fake
def _(shard: Tensor, k: int, largest: bool, ties: str) -> tuple[Tensor, Tensor]:
    values, positions = TORCH.empty(shard, topk_outputs(shard, k, -1, None, "int32"))
    return values, positions


def gather(tensors: list[Tensor], agreed: Tensor, group: Any, ranks: int) -> list[Tensor]:
    """Each tensor of all the ranks, joined along its last axis, by one collective.

    They travel as bytes, which every back end can carry. The product with `agreed` keeps a compiler
    from sending them before the headers have been compared.
    """
    fields = [tensor.flatten().view(torch.uint8) for tensor in tensors]
    message = torch.cat(fields) * agreed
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


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _backend_for(device_type: str, group: Any) -> str | None:
    pairs = (entry.split(":") for entry in dist.get_backend_config(group).split(","))
    return dict(pairs).get(device_type)


def _all_headers(header: list[int], device: Any, group: Any, ranks: int) -> Tensor:
    """The words are filled in one by one, since a copy from the host would wait for the GPU."""
    words = torch.stack([torch.full((), n, dtype=torch.int64, device=device) for n in header])
    headers = words.new_empty(ranks * len(header))
    dist.all_gather_into_tensor(headers, words, group=group)
    return headers.view(ranks, -1)


@torch.library.custom_op("rowfold::compare_headers", mutates_args=())
def _compare_headers(headers: Tensor) -> Tensor:
    settings = headers.view(torch.uint8)[:, 8:]
    differs, first = (settings != settings[0]).flatten().max(0)
    if headers.is_cuda:
        with deferring_faults():
            topk(headers[0], 1, row_k=(first + _FIRST_CODE) * differs)
    elif differs:
        refusing = settings[:, -1].nonzero().flatten().tolist()
        raise ValueError(
            f"{NAME}: every rank must have good arguments, but rank {refusing[0]}'s were refused"
            if refusing
            else _disagreement(int(first))
        )
    return ~differs


@_compare_headers.register_fake
def _(headers: Tensor) -> Tensor:
    return headers.new_empty((), dtype=torch.bool)


def _disagreement(first_byte: int) -> str:
    rank, byte = divmod(first_byte, len(_BYTES))
    return f"{NAME}: {_BYTES[byte]} must be the same on every rank, but ranks 0 and {rank} differ"


def _translate(message: str) -> str:
    found = re.match(r"topk: row_k must be at least 0, got (-\d+) at", message)
    first_byte = int(found[1]) - _FIRST_CODE if found else -1
    return _disagreement(first_byte) if 0 <= first_byte < 2**32 else message


translators.append(_translate)
