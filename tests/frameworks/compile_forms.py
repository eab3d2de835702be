"""Each form of each function, as a step to compile, and arguments of any size for those steps.

A step's parameters name the arguments that it gets. One that ends in `_leaf` records a gradient.
"""

import inspect

import torch

import rowfold as rf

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


def _split(qkv):
    return qkv[:, : -2 * KV_HEADS], qkv[:, -2 * KV_HEADS : -KV_HEADS], qkv[:, -KV_HEADS:]


def _winners(function):
    return {
        "rows": lambda x, starts, lengths, mask: (
            function(x, axis=0, index_dtype="int32"),
            function(x, starts=starts, lengths=lengths, mask=mask),
        ),
        "offsets-out": lambda per_edge, offsets, counts: function(
            per_edge, offsets=offsets, out=counts
        ),
    }


# fmt: off
FORMS = {
    "topk": {
        "k-from-a-shape": lambda x, mask: rf.topk(
            x, x.shape[0] // 2, axis=0, largest=False, ties="last", mask=mask, index_dtype="int32"),
        "k-given": lambda x, number, starts, lengths, counts, words: rf.topk(
            x, number, order="index", starts=starts, lengths=lengths, row_k=counts, ids=words),
        "out": lambda x, y, words: rf.topk(x, 3, out=(y[:, :3], words[:, 1:4])),
        "gradient": lambda x_leaf, number: rf.topk(x_leaf, number, axis=0),
        "gradient-offsets-ids": lambda per_edge_leaf, offsets, col_idx: rf.topk(
            per_edge_leaf, 3, offsets=offsets, ids=col_idx),
    },
    "reduce": {
        "types": lambda words: rf.reduce(words, "mean", axis=0),
        "out": lambda x, lengths, per_row, counts: rf.reduce(
            x, "min", lengths=lengths, empty=x.shape[1], return_indices=True,
            out=(per_row, counts)),
        "gradient-max": lambda x_leaf, starts, mask: rf.reduce(
            x_leaf, "max", starts=starts, mask=mask, empty=-1.5, return_indices=True),
        "gradient-mean": lambda x_leaf, lengths, mask: (
            rf.reduce(x_leaf, "mean", axis=0, dtype="float64"),
            rf.reduce(x_leaf, "mean", lengths=lengths, mask=mask)),
        "gradient-offsets": lambda per_edge_leaf, offsets, number: rf.reduce(
            per_edge_leaf, "mean", offsets=offsets, empty=number),
    },
    "argmax": _winners(rf.argmax),
    "argmin": _winners(rf.argmin),
    "popcount": {
        "words": lambda words: rf.popcount(words, "xor", dtype="float32"),
        "total-out": lambda words, scalar: rf.popcount(words, total=True, out=scalar),
    },
    "aggregate": {
        "out": lambda offsets, col_idx, x, y, words: rf.aggregate(
            offsets, col_idx, x, empty=0, return_indices=True, out=(y, words)),
        "gradient": lambda offsets, col_idx, x_leaf, per_edge_leaf: rf.aggregate(
            offsets, col_idx, x_leaf, "min", weights=per_edge_leaf, empty=0.5),
        "gradient-pooling": lambda offsets, per_edge_leaf: rf.aggregate(
            offsets, None, per_edge_leaf, "mean", dtype="float64"),
    },
    "Graph": {
        "gradient": lambda graph, x_leaf: graph.aggregate(x_leaf, return_indices=True),
        "from-edges": lambda col_idx, other_ends, x: rf.Graph.from_edges(
            col_idx, other_ends, x.shape[0]).to(x.device).aggregate(x, "sum"),
    },
    "sample": {
        "numbers": lambda x, number: rf.sample(
            x, 1 / x.shape[0], temperature=0.7, top_k=number, top_p=0.9, index_dtype="int32"),
        "tensors-out": lambda x, fractions, lengths, counts, per_row: rf.sample(
            x, fractions, temperature=fractions * 3, top_k=lengths, top_p=fractions[0],
            min_p=fractions / 9, return_logprob=True, out=(counts, per_row)),
        "generator": lambda x: rf.sample(x, return_logprob=True),
    },
    "gather_rows": {
        "tensor": lambda x, col_idx: rf.gather_rows(x, col_idx - 1),
        "number-out": lambda x, per_column: rf.gather_rows(x, x.shape[0] - 1, out=per_column),
    },
    "kv_cache_write": {
        "slots": lambda k, v, k_cache, v_cache, slots: rf.kv_cache_write(
            k, v, k_cache, v_cache, slots, k_scale=0.3, v_scale=2),
        "number-views": lambda k, v, caches, number: rf.kv_cache_write(
            k, v, caches[0], caches[1], number),
    },
    "copy_blocks": {
        "views": lambda k, v, caches: rf.copy_blocks(
            [k[0], v[1]], [caches[1, 2, 0], caches[0, 1, 1]]),
        "one-array": lambda k_cache, number: rf.copy_blocks([k_cache[0]], [k_cache[number]]),
    },
    "convert": {
        "type": lambda x: rf.convert(x, torch.bfloat16, scale=x.shape[1] ** -0.5),
        "out": lambda x, y: rf.convert(x, None, scale=0.3, out=y),
    },
    "add": {
        "tensor": lambda x, per_column: rf.add(x, per_column, dtype="float16"),
        "number-in-place": lambda scalar, number: rf.add(scalar, number, out=scalar),
        "slice-of-a-view": lambda caches: rf.add(caches[:, 1:], 1, out=caches[:, 1:]),
        "part-of-complex": lambda x, pairs: rf.add(x, 1, out=pairs.imag),
    },
    "silu_mul": {
        "halves": lambda x: rf.silu_mul(*x.chunk(2, dim=-1), dtype=torch.float64),
        "in-place": lambda x, y: rf.silu_mul(x, y, out=y),
    },
    "rms_norm": {
        "plain": lambda x, y: (rf.rms_norm(x, dtype="float16"), rf.rms_norm(x, residual=y)),
        "in-place": lambda x, y, per_column: rf.rms_norm(
            x, per_column, eps=1e-5, residual=y, out=(x, y)),
    },
    "rope": {
        "tensor": lambda q, counts, inv_freq: rf.rope(q, counts, inv_freq, interleaved=True),
        "number-in-place": lambda q, inv_freq: rf.rope(q, q.shape[0], inv_freq, out=q),
    },
    "qkv_prepare": {
        "number": lambda q, k, number, inv_freq, per_feature: rf.qkv_prepare(
            q, k, None, number, inv_freq, q_weight=per_feature, k_weight=per_feature),
        "caches-in-place": lambda qkv, scalar, inv_freq, k_cache, v_cache: rf.qkv_prepare(
            *_split(qkv), scalar, inv_freq, k_cache=k_cache, v_cache=v_cache, slots=scalar,
            v_scale=0.5, out=_split(qkv)[:2]),
    },
    "linear": {
        "bias": lambda x, weight, per_feature: rf.linear(x, weight, per_feature, dtype="float16"),
        "out": lambda q, weight, k: rf.linear(q[:, :2, :8], weight[:, :8], out=k),
    },
    "linear_argmax": {
        "plain": lambda x, weight: rf.linear_argmax(x, weight, index_dtype=torch.int32),
        "out": lambda x, weight, per_row, counts: rf.linear_argmax(
            x, weight, out=(per_row, counts)),
    },
    "grouped_gemm": {
        "offsets": lambda x, experts, groups: rf.grouped_gemm(x, experts, groups),
        "lists": lambda x, y, weight: rf.grouped_gemm([x, weight], [weight, y], dtype="float16"),
        "lists-out": lambda x, y, weight, k: rf.grouped_gemm(
            [x, y], [weight, weight], out=[k[:, 0], k[:, 1]]),
    },
    "attention": {
        "dense": lambda queries, k_cache, v_cache, number: rf.attention(
            queries, k_cache, v_cache, causal=True, window=number, softcap=5.0,
            scale=queries.shape[-1] ** -0.5, return_lse=True),
        "ragged": lambda q, k, v, q_offsets: rf.attention(
            q, k, v, q_offsets=q_offsets, kv_offsets=q_offsets),
        "paged-out": lambda q, k_cache, v_cache, q_offsets, kv_lengths, page_table, lses: (
            rf.attention(
                q, k_cache, v_cache, q_offsets=q_offsets, kv_lengths=kv_lengths,
                page_table=page_table, k_scale=0.5, split_size=16 * q.shape[-1], return_lse=True,
                out=(torch.empty_like(q), lses))),
    },
    "attention_merge": {
        "plain": lambda q, lses: rf.attention_merge(q, lses),
        "out": lambda q, lses, experts: rf.attention_merge(
            q, lses, out=(experts[..., 0], experts[:, 0, 1].clone())),
    },
}
# fmt: on
