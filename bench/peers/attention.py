"""PyTorch's scaled_dot_product_attention, on views of [batch, tokens, heads, dim] tensors."""

from contextlib import nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "torch": None,  # its own choice
}


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, backend: str, causal: bool
) -> torch.Tensor:
    if backend == "efficient":  # which takes no groups
        k, v = (x.repeat_interleave(q.shape[2] // x.shape[2], 2) for x in (k, v))
    masked = causal and q.shape[1] > 1  # a lone query sees every key
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    forced = BACKENDS[backend]
    with nullcontext() if forced is None else sdpa_kernel(forced):
        if masked and q.shape[2] != k.shape[2]:
            out = _causal_to_the_last_key(q, k, v, backend)
        else:
            grouped = q.shape[1] > k.shape[1]
            out = scaled_dot_product_attention(q, k, v, is_causal=masked, enable_gqa=grouped)
    return out.transpose(1, 2)


def folded_decode(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Pass a group's heads as the queries of one head, so that its keys are read once."""
    grouped = q[:, 0].unflatten(1, (k.shape[2], -1))
    out = scaled_dot_product_attention(grouped, k.transpose(1, 2), v.transpose(1, 2))
    return out.reshape(q.shape)


def merge(outs: torch.Tensor, lses: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    lse = lses.logsumexp(0)
    return ((lses - lse).exp()[..., None] * outs).sum(0).to(outs.dtype), lse


def _causal_to_the_last_key(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, backend: str
) -> torch.Tensor:
    """Make the calls that causal_lower_right leads to. Importing it takes seconds."""
    if backend == "flash" and q.is_cuda:
        out: torch.Tensor = torch._scaled_dot_product_flash_attention(q, k, v, is_causal=True)[0]
        return out
    queries, keys = q.shape[2], k.shape[2]
    mask = q.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    return scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
