"""This family's entries in the table of example calls."""

import torch

import rowfold as rf
from tests.support.calls import ROWS, WIDTH, Calls


def gather_rows(new):
    rf.gather_rows(new("sw", 5, 64), new.of("r", [4, -1, 2, 4]), out=new("rw", 4, 64))


def dense_gather_rows(new):
    return [rf.gather_rows(new("_w", ROWS, WIDTH), new.of("r", torch.arange(ROWS)))]


def kv_cache_write(new):
    caches = new("prhw", 3, 4, 3, 64), new("prhw", 3, 4, 3, 64)
    slots = new.of("t", [11, 0, -1, 5, 8])
    rf.kv_cache_write(new("thw", 5, 3, 64), new("thw", 5, 3, 64), *caches, slots)


def dense_kv_cache_write(new):
    k = new("rhw", ROWS, 4, 64)
    k_cache = torch.zeros_like(k)
    v, v_cache = k.new_empty(len(k), 4, 0), k.new_empty(len(k) // ROWS, ROWS, 4, 0)
    rf.kv_cache_write(k, v, k_cache.view(-1, ROWS, 4, 64), v_cache, 0)
    return [k_cache]


def copy_blocks(new):
    rf.copy_blocks([*new("brw", 3, 5, 64)], [*new("brw", 3, 5, 64)][::-1])


# fmt: off
GATHER_ROWS = Calls(
    forms={
        "tensor": lambda x, col_idx: rf.gather_rows(x, col_idx - 1),
        "number-out": lambda x, per_column: rf.gather_rows(x, x.shape[0] - 1, out=per_column),
    },
    far={gather_rows: "rsw"},
    dense={dense_gather_rows: 5},
)

KV_CACHE_WRITE = Calls(
    forms={
        "slots": lambda k, v, k_cache, v_cache, slots: rf.kv_cache_write(
            k, v, k_cache, v_cache, slots, k_scale=0.3, v_scale=2),
        "number-views": lambda k, v, caches, number: rf.kv_cache_write(
            k, v, caches[0], caches[1], number),
    },
    far={kv_cache_write: "thpr"},
    dense={dense_kv_cache_write: 9},
)

COPY_BLOCKS = Calls(
    forms={
        "views": lambda k, v, caches: rf.copy_blocks(
            [k[0], v[1]], [caches[1, 2, 0], caches[0, 1, 1]]),
        "one-array": lambda k_cache, number: rf.copy_blocks([k_cache[0]], [k_cache[number]]),
    },
    far={copy_blocks: "br"},
)
# fmt: on
