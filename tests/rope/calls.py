"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import KV_HEADS, ROWS, Calls


def frequencies(new):
    return new.of("_", 0.8 ** torch.arange(32.0))


def _split(qkv):
    return qkv[:, : -2 * KV_HEADS], qkv[:, -2 * KV_HEADS : -KV_HEADS], qkv[:, -KV_HEADS:]


def rope(new):
    x, out = new("thw", 5, 3, 64), new("thw", 5, 3, 64)
    rf.rope(x, new.of("t", [7, 1, 90, 3, 500]), frequencies(new), out=out)


def dense_rope(new):
    x = new("rhw", ROWS, 4, 64)
    return [rf.rope(x, new.of("r", torch.arange(ROWS)), frequencies(new), out=x)]


def qkv_prepare(new):
    q, k, v, *out = (new("thw", 5, 3, 64) for _ in range(5))
    caches = {name: new("prhw", 3, 4, 3, 64) for name in ("k_cache", "v_cache")}
    rf.qkv_prepare(q, k, v, 9, frequencies(new), **caches, slots=7, out=(*out,))


# fmt: off
ROPE = Calls(
    forms={
        "tensor": lambda q, counts, inv_freq: rf.rope(q, counts, inv_freq, interleaved=True),
        "number-in-place": lambda q, inv_freq: rf.rope(q, q.shape[0], inv_freq, out=q),
    },
    far={rope: "th"},
    dense={dense_rope: 5},
)

QKV_PREPARE = Calls(
    forms={
        "number": lambda q, k, number, inv_freq, per_feature: rf.qkv_prepare(
            q, k, None, number, inv_freq, q_weight=per_feature, k_weight=per_feature),
        "caches-in-place": lambda qkv, scalar, inv_freq, k_cache, v_cache: rf.qkv_prepare(
            *_split(qkv), scalar, inv_freq, k_cache=k_cache, v_cache=v_cache, slots=scalar,
            v_scale=0.5, out=_split(qkv)[:2]),
    },
    far={qkv_prepare: "thpr"},
)
# fmt: on
