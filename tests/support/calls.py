"""The form of an operation's example calls, and the arguments that they get."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

import rowfold as rf


@dataclass(frozen=True)
class Calls:
    """The example calls of one public function."""

    #: Each form of the call, by name, as a step to compile. A step's parameters name the arguments
    #: that it gets from `arguments`, and one that ends in `_leaf` records a gradient. The first
    #: form must also run on NumPy arrays, and with either value of each flag, if there are flags.
    forms: dict[str, Callable]

    #: Cases for runtime/test_limits.py, whose `Tensors` they take, and the axes to spread out.
    far: dict[Callable, str]

    #: Cases whose axis "r", of ROWS entries, is repeated, and the GiB that they then take on a GPU.
    dense: dict[Callable, int] = field(default_factory=dict)


ROWS, WIDTH = 509, 256  # a prime, so that an offset that wraps lands on another row

#: Two sets of sizes. Within a set they differ, since the compiler takes equal sizes to stay equal.
SIZES = (
    {"rows": 5, "length": 22, "edges": 31, "heads": 6, "dim": 16, "pages": 7, "page": 4},
    {"rows": 9, "length": 38, "edges": 53, "heads": 4, "dim": 32, "pages": 11, "page": 8},
)
KV_HEADS = 2


def _pool(device, *, rows, length, edges, heads, dim, pages, page):
    """How to make each argument."""
    generator = torch.Generator().manual_seed(rows)

    def normal(*shape):
        return lambda: torch.randn(shape, generator=generator).to(device)

    def below(end, *shape):
        return lambda: torch.randint(end, shape, generator=generator).to(device)

    def cuts(segments, end):
        return lambda: (torch.arange(segments + 1) ** 2 * end // segments**2).to(device)

    return {
        **dict.fromkeys(["x", "y"], normal(rows, length)),
        **dict.fromkeys(["k", "v"], normal(rows, KV_HEADS, dim)),
        **dict.fromkeys(["k_cache", "v_cache"], normal(pages, page, KV_HEADS, dim)),
        **dict.fromkeys(["starts", "lengths", "counts"], below(length // 2, rows)),
        "mask": lambda: normal(rows, length)() > -0.5,
        "words": below(1000, rows, length),
        "per_row": normal(rows),
        "per_column": normal(length),
        "per_edge": normal(edges),
        "fractions": lambda: normal(rows)().sigmoid(),
        "offsets": cuts(rows, edges),
        "col_idx": below(rows, edges),
        "other_ends": below(rows, edges),
        "graph": lambda: rf.Graph(cuts(rows, edges)(), below(rows, edges)(), rows),
        "number": lambda: rows - 2,
        "scalar": below(rows, *()),
        "weight": normal(dim, length),
        "experts": normal(heads, dim, length),
        "down": normal(heads, length, dim // 2),
        "quantized": lambda: rf.quantize(normal(dim, length)(), "int4", block=(1, 32)),
        "quantized_experts": lambda: rf.quantize(normal(heads, dim, length)(), "fp8"),
        "choices": below(heads, rows, 3),
        "groups": cuts(heads, rows),
        "per_feature": normal(dim),
        "inv_freq": normal(dim // 2),
        "q": normal(rows, heads, dim),
        "qkv": normal(rows, heads + 2 * KV_HEADS, dim),
        "lses": normal(rows, heads),
        "slots": lambda: torch.randperm(pages * page, generator=generator)[:rows].to(device),
        "caches": lambda: normal(3, 2, pages, page, KV_HEADS, dim)()[1],  # one layer's, so a view
        "pairs": lambda: torch.view_as_complex(normal(rows, length, 2)()),
        "queries": normal(pages, rows, heads, dim),
        "q_offsets": cuts(pages, rows),
        "kv_lengths": below(page + 1, pages),
        "page_table": below(pages, pages, 3),
    }


def arguments(step, sizes, device):
    pool = _pool(device, **sizes)
    return [
        pool[name.removesuffix("_leaf")]().requires_grad_() if "_leaf" in name else pool[name]()
        for name in inspect.signature(step).parameters
    ]


def numpy_arguments(step, sizes):
    def converted(value):
        if isinstance(value, rf.Graph):
            return rf.Graph(value.row_ptr.numpy(), value.col_idx.numpy(), sizes["rows"])
        return value.detach().numpy() if torch.is_tensor(value) else value

    return [converted(value) for value in arguments(step, sizes, "cpu")]
