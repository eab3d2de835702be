"""Every operation on tensors that reach past element 2^31 and byte 2^32.

Each case runs on small tensors, and then with the same numbers far apart or repeated. The numbers
are small and whole, so that no order of summing can change a result.
"""

import numpy as np
import pytest
import torch

import rowfold
from backends import require_gpu_memory
from rowfold._frameworks.torch import TORCH

FAR_BYTES = 2**32
LANE_BYTES, LANES = 2**15, 16  # far tensors share one allocation, each in a lane of its own
BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def _gpu_memory_is_given_back(device):
    yield
    if device == "cuda":
        rowfold.check()
        torch.cuda.empty_cache()


class Tensors:
    """Makes the same tensors whatever their layout. Each letter of `axes` names an axis."""

    def __init__(self, device):
        self.device, self.made = device, []
        self.random = torch.Generator().manual_seed(0)

    def __call__(self, axes, *shape, dtype=BF16, most=4):
        return self.of(axes, torch.randint(-most, most + 1, shape, generator=self.random).to(dtype))

    def signs(self, *shape):
        return (2 * torch.randint(2, shape, generator=self.random) - 1).to(BF16)

    def of(self, axes, values):
        self.made.append(self.lay_out(axes, torch.as_tensor(values).to(self.device)))
        return self.made[-1]

    def lay_out(self, axes, tensor):
        return tensor.clone()


class FarApart(Tensors):
    """Along one axis the last entry is 2^32 bytes from the first, which is 2^31 16-bit elements.

    On the CPU a page takes no memory until it is written."""

    def __init__(self, device, axis):
        super().__init__(device)
        if device == "cuda":
            require_gpu_memory(5)
        self.axis, self.lanes = axis, 0
        self.memory = torch.empty(FAR_BYTES + 2**27, dtype=torch.uint8, device=device)

    def lay_out(self, axes, tensor):
        if self.axis not in axes:
            return tensor.clone()
        axis, size, period = axes.index(self.axis), tensor.itemsize, LANES * LANE_BYTES
        entry = tensor.select(axis, 0).clone(memory_format=torch.contiguous_format)
        assert entry.nbytes <= LANE_BYTES
        assert self.lanes < LANES
        strides = [*entry.stride()]
        strides.insert(axis, -(-FAR_BYTES // period // (tensor.shape[axis] - 1)) * period // size)
        start = self.lanes * LANE_BYTES // size
        self.lanes += 1
        far = self.memory.view(tensor.dtype).as_strided(tensor.shape, strides, start)
        return far.copy_(tensor).data  # or autograd would take a write to one for a write to all


def topk(new):
    out = new("r_", 5, 8), new("r_", 5, 8, dtype=torch.int64)
    rowfold.topk(new("rn", 5, 100, most=100), 8, out=out)


def reduce(new):
    x = new("rn", 5, 64)
    rowfold.reduce(x, "sum", out=new("r", 5))
    rowfold.argmax(x, out=new("r", 5, dtype=torch.int64))
    rowfold.argmin(x, out=new("r", 5, dtype=torch.int64))


def reduce_gradient(new):
    x = new("rn", 5, 64).detach().requires_grad_()
    return torch.autograd.grad(rowfold.reduce(x, "max"), x, new("r", 5))


def popcount(new):
    bitmaps = new("prw", 3, 5, 64, dtype=torch.int16, most=30000)
    rowfold.popcount(bitmaps, "xor", out=new("pw", 3, 64, dtype=torch.int16))
    return [rowfold.popcount(bitmaps, "xor", total=True)]


def sample(new):
    uniform, tokens = new.of("r", [0.1, 0.9, 0.5, 0.3, 0.7]), new("r", 5, dtype=torch.int64)
    rowfold.sample(new("rn", 5, 100), uniform, top_p=0.9, out=tokens)


def edges_of(new):
    """Four destinations and five sources."""
    return new.of("d", [0, 2, 2, 3, 7]), new.of("e", [4, 0, 4, 1, 2, 4, 3])


def aggregate(new):
    out = new("dw", 4, 64), new("dw", 4, 64, dtype=torch.int64)
    rowfold.aggregate(*edges_of(new), new("sw", 5, 64), "max", return_indices=True, out=out)


def aggregate_gradient(new):
    inputs = x, weights = [t.detach().requires_grad_() for t in (new("sw", 5, 64), new("e", 7))]
    sums = rowfold.aggregate(*edges_of(new), x, "sum", weights=weights)
    return [sums, *torch.autograd.grad(sums, inputs, new("dw", 4, 64))]


def aggregate_backward(new):
    """The C function, since PyTorch's gradients are always dense."""
    transpose = [0, 1, 2, 3, 4, 7], [0, 3, 3, 3, 0, 2, 3], [1, 3, 4, 6, 0, 2, 5]
    fields = (*edges_of(new), new("sw", 5, 64), "sum", None, new("e", 7), new("dw", 4, 64),
              *map(new.of, "see", transpose), new("sw", 5, 64), new("e", 7))  # fmt: skip
    names = ("row_ptr", "col_idx", "x", "op", "indices", "weights", "grad_out",
             "source_ptr", "destinations", "edges", "grad_x", "grad_weights")  # fmt: skip
    TORCH.run("aggregate_backward", sum(zip(names, fields, strict=True), ()))


def graph(new):
    ids = new.of("e", [4, 0, 4, 1, 2, 4, 3]), new.of("e", [3, 0, 2, 3, 3, 0, 3])
    prepared = rowfold.Graph.from_edges(*ids, 5, 4)
    x = new("sw", 5, 64).detach().requires_grad_()
    greatest = prepared.aggregate(x, "max")
    return [prepared.row_ptr, greatest, *torch.autograd.grad(greatest, x, new("dw", 4, 64))]


def gather_rows(new):
    rowfold.gather_rows(new("sw", 5, 64), new.of("r", [4, -1, 2, 4]), out=new("rw", 4, 64))


def copy_blocks(new):
    rowfold.copy_blocks([*new("brw", 3, 5, 64)], [*new("brw", 3, 5, 64)][::-1])


def elementwise(new):
    a, b = new("rw", 5, 64), new("rw", 5, 64)
    rowfold.convert(a, None, scale=3, out=new("rw", 5, 64, dtype=torch.float16))
    rowfold.add(a, b, out=new("rw", 5, 64))
    rowfold.silu_mul(a, b, out=new("rw", 5, 64))


def rms_norm(new):
    x, residual, *out = (new("rw", 5, 64) for _ in range(4))
    rowfold.rms_norm(x, new("w", 64), residual=residual, out=(*out,))


def frequencies(new):
    return new.of("_", 0.8 ** torch.arange(32.0))


def rope(new):
    x, out = new("thw", 5, 3, 64), new("thw", 5, 3, 64)
    rowfold.rope(x, new.of("t", [7, 1, 90, 3, 500]), frequencies(new), out=out)


def kv_cache_write(new):
    caches = new("prhw", 3, 4, 3, 64), new("prhw", 3, 4, 3, 64)
    slots = new.of("t", [11, 0, -1, 5, 8])
    rowfold.kv_cache_write(new("thw", 5, 3, 64), new("thw", 5, 3, 64), *caches, slots)


def qkv_prepare(new):
    q, k, v, *out = (new("thw", 5, 3, 64) for _ in range(5))
    caches = {name: new("prhw", 3, 4, 3, 64) for name in ("k_cache", "v_cache")}
    rowfold.qkv_prepare(q, k, v, 9, frequencies(new), **caches, slots=7, out=(*out,))


def linear(new):
    rowfold.linear(new("mk", 5, 64), new("nk", 24, 64), new("n", 24), out=new("mn", 5, 24))


def linear_argmax(new):
    x = new("mk", 5, 64)
    weight = new.of("nk", torch.cat([new("__", 19, 64), x]))  # so the last rows win
    out = new("m", 5, dtype=torch.float32), new("m", 5, dtype=torch.int64)
    rowfold.linear_argmax(x, weight, out=out)


def grouped_gemm(new):
    a, b = new("mk", 9, 64), new("gnk", 3, 24, 64)
    rowfold.grouped_gemm(a, b, new.of("g", [0, 2, 3, 9]), out=new("mn", 9, 24))


def grouped_gemm_lists(new):
    a, b, out = new("gmk", 3, 5, 64), new("gnk", 3, 24, 64), new("gmn", 3, 5, 24)
    rowfold.grouped_gemm([*a], [*b], out=[*out])


#: A query that equals a key of 64 signs then gives that key all the weight.
SHARP = 16.0


def attention(new):
    keys = new.signs(3, 40, 3, 64)
    q, k, v = new.of("bqhw", keys[:, -5:]), new.of("bkhw", keys), new("bkhw", 3, 40, 3, 64)
    rowfold.attention(q, k, v, causal=True, scale=SHARP, out=new("bqhw", 3, 5, 3, 64))


def ragged_attention(new):
    keys = new.signs(40, 3, 64)
    q, k, v = new.of("qhw", keys[[1, 8, 20, 39, 38]]), new.of("khw", keys), new("khw", 40, 3, 64)
    offsets = {"q_offsets": new.of("_", [0, 2, 5]), "kv_offsets": new.of("_", [0, 9, 40])}
    rowfold.attention(q, k, v, **offsets, scale=SHARP, out=new("qhw", 5, 3, 64))


def paged_attention(new):
    keys = new.signs(5, 16, 3, 64)
    q, k, v = new.of("bqhw", keys[2:, -1:]), new.of("prhw", keys), new("prhw", 5, 16, 3, 64)
    pages = {"page_table": new.of("b_", [[2, 0], [1, 3], [0, 4]])}
    lengths = new.of("b", [20, 32, 32])
    rowfold.attention(q, k, v, **pages, kv_lengths=lengths, scale=SHARP, out=new("bqhw", *q.shape))


def attention_merge(new):
    """Each row takes one part, and the last row the last."""
    lses = new.of("pr", torch.eye(4)[:, [0, 3, 1, 2, 3]].log())
    out = new("rw", 5, 64), new("r", 5, dtype=torch.float32)
    rowfold.attention_merge(new("prw", 4, 5, 64), lses, out=out)


FAR_AXES = {
    topk: "rn",
    reduce: "rn",
    reduce_gradient: "r",
    popcount: "prw",
    sample: "rn",
    aggregate: "desw",
    aggregate_gradient: "des",
    aggregate_backward: "des",
    graph: "des",
    gather_rows: "rsw",
    copy_blocks: "br",
    elementwise: "rw",
    rms_norm: "rw",
    rope: "th",
    kv_cache_write: "thpr",
    qkv_prepare: "thpr",
    linear: "mnk",
    linear_argmax: "mn",
    grouped_gemm: "gmn",
    grouped_gemm_lists: "gmn",
    attention: "bqkh",
    ragged_attention: "qk",
    paged_attention: "bpr",
    attention_merge: "pr",
}


def results_of(case, tensors):
    """What it returns, and then its inputs and outputs."""
    returned = case(tensors) or []
    return [tensor.detach().cpu().double().numpy() for tensor in (*returned, *tensors.made)]


@pytest.mark.parametrize("case", FAR_AXES, ids=lambda case: case.__name__)
def test_entries_may_lie_2_to_the_32_bytes_apart(device, case):
    expected = results_of(case, Tensors(device))
    for axis in FAR_AXES[case]:
        tensors = FarApart(device, axis)
        for place, pair in enumerate(zip(results_of(case, tensors), expected, strict=True)):
            np.testing.assert_array_equal(*pair, f"axis {axis}, tensor {place}")
        assert tensors.lanes > 0
        del tensors


ROWS, WIDTH = 509, 256  # a prime, so that an offset that wraps lands on another row


class Repeated(Tensors):
    """Repeats the rows until a matrix of ROWS x WIDTH has more than so many elements."""

    def __init__(self, device, elements):
        super().__init__(device)
        self.repeats = elements // (ROWS * WIDTH) + 2

    def lay_out(self, axes, tensor):
        return tensor.repeat([self.repeats if axis == "r" else 1 for axis in axes])


def dense_reduce(new):
    x = new("rw", ROWS, WIDTH)
    return rowfold.reduce(x, "sum"), rowfold.argmax(x)


def dense_popcount(new):
    bitmaps = new("r__", ROWS, 2, WIDTH // 2, dtype=torch.int16, most=30000)
    return [rowfold.popcount(bitmaps, "xor", dtype="int16")]


def dense_sample(new):
    uniform = new.of("r", torch.linspace(0, 1, ROWS))
    return [rowfold.sample(new("rw", ROWS, WIDTH), uniform, top_k=20)]


def dense_aggregate(new):
    col_idx = new.of("r", torch.arange(ROWS))
    row_ptr = torch.arange(len(col_idx) + 1, device=new.device)
    return [rowfold.aggregate(row_ptr, col_idx, new("_w", ROWS, WIDTH), "sum")]


def dense_graph_gradient(new):
    """Each source has one edge."""
    destination_ids = new.of("r", torch.arange(ROWS))
    count = len(destination_ids)
    prepared = rowfold.Graph.from_edges(
        torch.arange(count, device=new.device), destination_ids, count, ROWS
    )
    x = new("_w", 1, WIDTH).expand(count, WIDTH).requires_grad_()
    return torch.autograd.grad(prepared.aggregate(x, "sum"), x, new("_w", ROWS, WIDTH))


def dense_gather_rows(new):
    return [rowfold.gather_rows(new("_w", ROWS, WIDTH), new.of("r", torch.arange(ROWS)))]


def dense_elementwise(new):
    x = new("rw", ROWS, WIDTH)
    rowfold.silu_mul(x, x, out=x)
    return [rowfold.convert(x, None, scale=3, out=x)]


def dense_rope(new):
    x = new("rhw", ROWS, 4, 64)
    return [rowfold.rope(x, new.of("r", torch.arange(ROWS)), frequencies(new), out=x)]


def dense_kv_cache_write(new):
    k = new("rhw", ROWS, 4, 64)
    k_cache = torch.zeros_like(k)
    v, v_cache = k.new_empty(len(k), 4, 0), k.new_empty(len(k) // ROWS, ROWS, 4, 0)
    rowfold.kv_cache_write(k, v, k_cache.view(-1, ROWS, 4, 64), v_cache, 0)
    return [k_cache]


def dense_grouped_gemm(new):
    a, b = new("rw", ROWS, WIDTH), new("_nk", 1, WIDTH, WIDTH).repeat(3, 1, 1)
    offsets = torch.tensor([0, 100, len(a) - 100, len(a)], device=new.device)
    return [rowfold.grouped_gemm(a, b, offsets)]


def dense_prefill(new):
    keys = new.signs(40, 4, 64)
    q, k = new.of("rhw", keys[torch.arange(ROWS) % 40]), new.of("_hw", keys)
    return [rowfold.attention(q[None], k[None], new("__hw", 1, 40, 4, 64), scale=SHARP)[0]]


def dense_decode(new):
    """Each ROWS keys make a sequence, whose query finds the last."""
    keys = new.signs(1, ROWS, 4, 64)
    k = new.of("r_hw", keys)
    return [rowfold.attention(new.of("r_hw", keys[:, -1:]), k, k, scale=SHARP)]


def dense_attention_merge(new):
    outs = new("_rw", 1, ROWS, WIDTH)
    return rowfold.attention_merge(outs, new("_r", 1, ROWS, dtype=torch.float32))[:1]


DENSE_GIBIBYTES = {
    dense_reduce: 5,
    dense_popcount: 7,
    dense_sample: 5,
    dense_aggregate: 5,
    dense_graph_gradient: 6,
    dense_gather_rows: 5,
    dense_elementwise: 5,
    dense_rope: 5,
    dense_kv_cache_write: 9,
    dense_grouped_gemm: 9,
    dense_prefill: 9,
    dense_decode: 5,
    dense_attention_merge: 9,
}


@pytest.mark.parametrize("case", DENSE_GIBIBYTES, ids=lambda case: case.__name__)
def test_repeated_rows_give_repeated_results(device, case):
    """On a GPU they pass 2^31 elements. The CPU would take too long over as many."""
    expected = case(Tensors(device))
    if device == "cuda":
        require_gpu_memory(DENSE_GIBIBYTES[case])
    tensors = Repeated(device, 2**31 if device == "cuda" else 2**17)
    for found, once in zip(case(tensors), expected, strict=True):
        pieces = found.view(tensors.repeats, *once.shape).split(1024)
        assert [at for at, piece in enumerate(pieces) if (piece != once).any()] == []
