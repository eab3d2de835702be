"""The layer kernels' workloads and their targets."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

import rowfold
from bench import data, timing
from bench.peers import layers as peer
from bench.peers.compiled import compiled
from bench.references.layers import Expected, Formula, Results, cached_rows
from bench.targets import Target, at_most, faster_than, of_copy_rate
from bench.timing import Inputs, Run
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Layers: shapes are tokens x width, with 32 query and 8 key heads where there are heads. "
    "rowfold reuses its outputs, and the peers allocate all of theirs but the caches. Rotations "
    "start from positions, with no table of sines."
)

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
Q_HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128
LAYERS = 36
PAGE_SIZE = 16
FP8_SCALE = 0.05  # of a cache, at which normal data does not saturate
FIRST_POSITION = 1000  # position 0 would turn nothing
ROPE_BASE = 1e6


@dataclass(frozen=True)
class Case:
    """A recipe for a Problem."""

    build: Callable[["Case", torch.Generator], "Problem"]
    tokens: int
    width: int = HEAD_DIM
    dtype: torch.dtype = BF16
    stored: torch.dtype = BF16  # the type of the caches, or else of the output
    device: str = "cuda"
    compiles: bool = False  # has torch.compile as a peer, which costs seconds

    def __str__(self) -> str:
        types = (data.TYPE_NAMES[dtype] for dtype in dict.fromkeys((self.dtype, self.stored)))
        return f"{self.tokens}x{self.width} {' to '.join(types)}"

    def normal(self, generator: torch.Generator, *shape: int) -> torch.Tensor:
        """Return a value for each token, of the given shape followed by the width."""
        return data.normal((self.tokens, *shape, self.width), generator).to(self.dtype)

    def weight(self, generator: torch.Generator) -> torch.Tensor:
        return (0.5 + data.uniform((self.width,), generator)).to(self.dtype)

    def output(self, *shape: int) -> torch.Tensor:
        return torch.empty(shape, dtype=self.stored, device=self.device)


class Caches(NamedTuple):
    k: torch.Tensor
    v: torch.Tensor
    slots: torch.Tensor | slice
    scale: float

    @property
    def keywords(self) -> dict[str, Any]:
        slots = self.slots.start if isinstance(self.slots, slice) else self.slots
        scales = {"k_scale": self.scale, "v_scale": self.scale}
        return {"k_cache": self.k, "v_cache": self.v, "slots": slots, **scales}

    def scaled(self, k: torch.Tensor, v: torch.Tensor) -> peer.Pair:
        return (k, v) if self.scale == 1 else (k * (1 / self.scale), v * (1 / self.scale))

    def written(self) -> peer.Pair:
        return cached_rows(self.k, self.slots), cached_rows(self.v, self.slots)


@dataclass(frozen=True)
class Problem:
    """`run` and `formula` take the inputs. Slices of a fused buffer are cut in each call, since
    the copies that the clocks rotate over would otherwise be contiguous."""

    inputs: Inputs
    outputs: tuple[torch.Tensor, ...]
    run: Run
    formula: Formula  # gives the outputs, and then the rows for the caches
    caches: Caches | None = None
    exact: bool = False
    unread_bytes: int = 0  # of the inputs
    eager: Formula | None = None  # the peer, if it is not the formula

    @property
    def bytes_moved(self) -> int:
        moved = [*self.inputs, *self.outputs]
        if self.caches:
            moved += self.caches.written()
            moved += [self.caches.slots] if isinstance(self.caches.slots, torch.Tensor) else []
        return sum(tensor.nbytes for tensor in moved) - self.unread_bytes


def _gather_rows(case: Case, generator: torch.Generator) -> Problem:
    """Half of a table's rows, none twice, so that no cache serves any."""
    table = replace(case, tokens=2 * case.tokens).normal(generator)
    ids = data.shuffled_indices(len(table), generator)[: case.tokens]
    out = case.output(case.tokens, case.width)
    return Problem(
        (ids, table),
        (out,),
        lambda ids, table: rowfold.gather_rows(table, ids, out=out),
        torch.nn.functional.embedding,
        exact=True,
        unread_bytes=table.nbytes - out.nbytes,
    )


def _paged_caches(case: Case, generator: torch.Generator) -> Caches:
    pages = data.shuffled_indices(-(-case.tokens // PAGE_SIZE), generator)
    rows = torch.arange(PAGE_SIZE, dtype=pages.dtype, device=case.device)
    slots = (pages[:, None] * PAGE_SIZE + rows).flatten()[: case.tokens]
    k, v = (case.output(len(pages), PAGE_SIZE, KV_HEADS, case.width) for _ in "kv")
    return Caches(k, v, slots, FP8_SCALE if case.stored == FP8 else 1)


def _write_pages(case: Case, generator: torch.Generator) -> Problem:
    return _cache_write(case, generator, _paged_caches(case, generator))


def _write_head_major(case: Case, generator: torch.Generator) -> Problem:
    length = FIRST_POSITION + case.tokens
    k, v = (case.output(1, KV_HEADS, length, case.width).transpose(1, 2) for _ in "kv")
    return _cache_write(case, generator, Caches(k, v, slice(FIRST_POSITION, length), 1))


def _cache_write(case: Case, generator: torch.Generator, caches: Caches) -> Problem:
    inputs = case.normal(generator, KV_HEADS), case.normal(generator, KV_HEADS)
    run = functools.partial(rowfold.kv_cache_write, **caches.keywords)
    return Problem(inputs, (), run, caches.scaled, caches, exact=case.stored == case.dtype)


def _chunks_to_block(case: Case, generator: torch.Generator) -> Problem:
    chunks = tuple(case.normal(generator, KV_HEADS) for _ in range(2 * LAYERS))
    block = case.output(KV_HEADS, LAYERS, 2, case.tokens, case.width)
    views = peer.chunks_of(block)
    return Problem(
        chunks,
        (block,),
        lambda *chunks: rowfold.copy_blocks(chunks, views),
        peer.stack_by_head,
        exact=True,
    )


def _block_to_chunks(case: Case, generator: torch.Generator) -> Problem:
    block = data.normal((KV_HEADS, LAYERS, 2, case.tokens, case.width), generator).to(case.dtype)
    chunks = tuple(case.output(*view.shape) for view in peer.chunks_of(block))
    return Problem(
        (block,),
        chunks,
        lambda block: rowfold.copy_blocks(peer.chunks_of(block), chunks),
        lambda block: [view.contiguous() for view in peer.chunks_of(block)],
        exact=True,
    )


def _one_output(
    case: Case, inputs: Inputs, run: Run, formula: Callable[..., torch.Tensor]
) -> Problem:
    """For a `run` whose `out` is [tokens, width]."""
    out = case.output(case.tokens, case.width)

    def converting(*inputs: torch.Tensor) -> torch.Tensor:
        return formula(*inputs).to(case.stored)

    eager = None if case.stored == case.dtype else converting
    return Problem(inputs, (out,), functools.partial(run, out=out), formula, eager=eager)


def _convert(case: Case, generator: torch.Generator) -> Problem:
    run = functools.partial(rowfold.convert, dtype=case.stored)
    return _one_output(case, (case.normal(generator),), run, lambda x: x)


def _add(case: Case, generator: torch.Generator) -> Problem:
    inputs = case.normal(generator), case.normal(generator)
    return _one_output(case, inputs, rowfold.add, torch.add)


def _add_bias(case: Case, generator: torch.Generator) -> Problem:
    inputs = case.normal(generator), case.weight(generator)
    return _one_output(case, inputs, rowfold.add, torch.add)


def _silu_mul(case: Case, generator: torch.Generator) -> Problem:
    def run(gate_and_up: torch.Tensor, out: torch.Tensor) -> Any:
        return rowfold.silu_mul(*gate_and_up.chunk(2, -1), out=out)

    return _one_output(case, (case.normal(generator, 2).flatten(1),), run, peer.silu_mul)


def _rms_norm(case: Case, generator: torch.Generator) -> Problem:
    inputs = case.normal(generator), case.weight(generator)
    return _one_output(case, inputs, rowfold.rms_norm, peer.rms_norm)


def _add_and_norm(case: Case, generator: torch.Generator) -> Problem:
    out = case.output(case.tokens, case.width), case.output(case.tokens, case.width)
    return Problem(
        (case.normal(generator), case.weight(generator), case.normal(generator)),
        out,
        lambda x, weight, residual: rowfold.rms_norm(x, weight, residual=residual, out=out),
        peer.add_and_norm,
    )


def _positions_and_frequencies(case: Case) -> peer.Pair:
    positions = FIRST_POSITION + torch.arange(case.tokens, dtype=torch.int32, device=case.device)
    exponents = torch.arange(0, case.width, 2, device=case.device) / case.width
    return positions, ROPE_BASE**-exponents


def _rope(case: Case, generator: torch.Generator) -> Problem:
    inputs = case.normal(generator, Q_HEADS), *_positions_and_frequencies(case)
    out = torch.empty_like(inputs[0])
    return Problem(inputs, (out,), functools.partial(rowfold.rope, out=out), peer.rope)


def _qkv_prepare(case: Case, generator: torch.Generator, caches: Caches | None = None) -> Problem:
    heads = [Q_HEADS, KV_HEADS, KV_HEADS]
    fused = case.normal(generator, sum(heads))
    q, k, v = fused.split_with_sizes(heads, 1)
    out = q.new_empty(q.shape), k.new_empty(k.shape)
    keywords = {"out": out, **(caches.keywords if caches else {})}

    def run(fused: torch.Tensor, *others: torch.Tensor) -> Any:
        positions, inv_freq, q_weight, k_weight = others
        q, k, v = fused.split_with_sizes(heads, 1)
        return rowfold.qkv_prepare(
            q, k, v, positions, inv_freq, q_weight=q_weight, k_weight=k_weight, **keywords
        )

    def formula(fused: torch.Tensor, *others: torch.Tensor) -> Results:
        q, k, v = fused.split_with_sizes(heads, 1)
        q, k = peer.norm_and_rope(q, k, *others)
        return (q, k, *caches.scaled(k, v)) if caches else (q, k)

    weights = case.weight(generator), case.weight(generator)
    inputs = fused, *_positions_and_frequencies(case), *weights
    return Problem(inputs, out, run, formula, caches, unread_bytes=0 if caches else v.nbytes)


def _qkv_prepare_to_pages(case: Case, generator: torch.Generator) -> Problem:
    return _qkv_prepare(case, generator, _paged_caches(case, generator))


# Microseconds on an H100, by the number of tokens.
H100_TARGETS = {
    "rms-norm": (Case(_rms_norm, 1, 4096), {1: 1.7, 16384: 92}),
    "rms-norm-residual": (Case(_add_and_norm, 1, 4096), {1: 1.9, 16384: 179}),
    "silu-mul": (Case(_silu_mul, 1, 9728), {1: 1.4, 16384: 312}),
    "qkv-prepare": (Case(_qkv_prepare, 1), {1: 2.4, 16384: 130}),
}

# Each of these moves about 400 MB, at no less than this share of the copy rate.
COPY_RATE_SHARE = 0.85
LARGE_CASES = {
    "gather-rows": Case(_gather_rows, 24576, 4096),
    "gather-rows-narrow": Case(_gather_rows, 786432, 128),
    "kv-cache-write": Case(_write_pages, 49152),
    "kv-cache-write-fp8": Case(_write_pages, 65536, stored=FP8),
    "kv-cache-write-by-head": Case(_write_head_major, 49152),
    "copy-blocks": Case(_chunks_to_block, 1280),
    "copy-blocks-back": Case(_block_to_chunks, 1280),
    "convert-to-fp8": Case(_convert, 32768, 4096, stored=FP8),
    "convert-from-fp8": Case(_convert, 32768, 4096, FP8),
    "convert-from-f32": Case(_convert, 16384, 4096, torch.float32),
    "add": Case(_add, 16384, 4096),
    "add-bias": Case(_add_bias, 24576, 4096),
    "rope": Case(_rope, 24576),
    "qkv-prepare-fp8": Case(_qkv_prepare_to_pages, 16384, stored=FP8),
    "rms-norm-fp8": Case(_rms_norm, 32768, 4096, stored=FP8),
    "silu-mul-fp8": Case(_silu_mul, 8192, 9728, stored=FP8),
}

WITHOUT_TARGETS = {
    "rms-norm-odd": Case(_rms_norm, 16384, 4099),
    "rms-norm-per-head": Case(_rms_norm, 16384 * Q_HEADS, HEAD_DIM),
    "rms-norm-wide": Case(_rms_norm, 8192, 12288),
    "qkv-prepare-cache-1": Case(_qkv_prepare_to_pages, 1),
    "gather-rows-1": Case(_gather_rows, 1, 4096),
}

# No slower than PyTorch: these and H100_TARGETS' cases at CPU_TOKENS, and those at 1 token too.
CPU_TOKENS = 1024
CPU_CASES = ("gather-rows", "kv-cache-write", "copy-blocks", "convert-to-fp8", "add", "rope")


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, targets) in H100_TARGETS.items():
        for tokens, microseconds in targets.items():
            sized = replace(case, tokens=tokens, compiles=True)
            yield workload(f"{name}-{tokens}", sized, at_most(microseconds))
    for name, case in LARGE_CASES.items():
        yield workload(name, case, of_copy_rate(COPY_RATE_SHARE))
    yield from (workload(name, case, None) for name, case in WITHOUT_TARGETS.items())

    for name, (case, _) in H100_TARGETS.items():
        yield from (_on_cpu(name, case, tokens) for tokens in (1, CPU_TOKENS))
    yield from (_on_cpu(name, LARGE_CASES[name], CPU_TOKENS) for name in CPU_CASES)


def workload(name: str, case: Case, target: Target | None) -> Workload:
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case)
    return Workload(f"layers/{name}", case.device, str(case), target, clock, prepare)


def _on_cpu(name: str, case: Case, tokens: int) -> Workload:
    case = replace(case, tokens=tokens, device="cpu")
    return workload(f"cpu-{name}-{tokens}", case, faster_than(1, "torch"))


def _trial(case: Case) -> Trial:
    problem = case.build(case, torch.Generator(case.device).manual_seed(0))
    expected = Expected(problem.formula, problem.inputs)
    check = expected.check_exactly if problem.exact else expected.check_each_element
    check_peer = expected.check_exactly if problem.exact else expected.check_roughly

    if caches := problem.caches:
        pair = caches.k, caches.v

        def storing(*inputs: torch.Tensor) -> Results:
            *results, k, v = problem.formula(*inputs)
            peer.write_caches(pair, caches.slots, (k, v))
            return results

        ours = Call(problem.run, lambda _: check([*problem.outputs, *caches.written()]))
        eager = Call(storing, lambda found: check_peer([*found, *caches.written()]))
        contender = writing_to((*problem.outputs, *pair), ours)
        peers = {"torch": writing_to(pair, eager)}
    else:
        ours = Call(problem.run, lambda _: check(problem.outputs))
        eager = Call(problem.eager or problem.formula, check_peer)
        contender = writing_to(problem.outputs, ours)
        peers = {"torch": lambda: eager}
    if case.compiles:
        peers["compiled"] = lambda: compiled(eager)
    return Trial(
        inputs=problem.inputs,
        rowfold=contender,
        plan=lambda: rowfold.plan(problem.run, *problem.inputs),
        peers=peers,
        bytes_moved=problem.bytes_moved,
    )
