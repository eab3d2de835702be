"""The matrix products' workloads and their targets."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

import rowfold
from bench import data, timing
from bench.peers import gemm as peer
from bench.references.gemm import FLOAT32_ERROR, SPLIT_ERROR, TENSOR_CORE_ERROR, Product
from bench.targets import Target, at_most, faster_than, of_read_rate
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Products: shapes are rows x N x K, after the number of groups if any; ~ marks sizes that "
    "differ by group. A bf16 floor is the greater of the memory time and the arithmetic time; a "
    "float32 floor is the memory time alone. torch is linear (then max, for the head), "
    "_grouped_mm, or a loop of linear for lists; it allocates its outputs, and converts an fp8 "
    "weight in each call. torch-f32 multiplies float32 copies that were made beforehand."
)

F32, BF16, FP8 = torch.float32, torch.bfloat16, torch.float8_e4m3fn
EMPTY_EVERY = 8  # of uneven groups
LIST_STEP = 8  # between the sizes in a list, which keeps bf16 rows aligned to 16 bytes


@dataclass(frozen=True)
class Case:
    """A recipe for a Trial."""

    build: Callable[["Case", torch.Generator], Trial]
    rows: int  # of each group
    columns: int  # N
    depth: int  # K
    groups: int = 1
    uneven: bool = False  # the groups' sizes vary about those above
    dtype: torch.dtype = BF16
    stored: torch.dtype = BF16  # the type of the weights
    device: str = "cuda"
    float32_peer: bool = False

    def __str__(self) -> str:
        groups = f"{self.groups}:{'~' if self.uneven else ''}" if self.groups > 1 else ""
        types = (data.TYPE_NAMES[dtype] for dtype in dict.fromkeys((self.dtype, self.stored)))
        return f"{groups}{self.rows}x{self.columns}x{self.depth} {','.join(types)}"

    @property
    def error(self) -> float:
        return FLOAT32_ERROR if self.dtype == F32 else TENSOR_CORE_ERROR

    @property
    def peer_error(self) -> float:
        return FLOAT32_ERROR if self.dtype == F32 else SPLIT_ERROR

    def operands(self, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        x = data.normal((self.rows, self.depth), generator).to(self.dtype)
        return x, data.normal((self.columns, self.depth), generator).to(self.stored)

    def flops(self, products: Sequence[Product]) -> int:
        """Count only what runs at the bf16 rate."""
        return sum(2 * p.sums.numel() * p.depth for p in products) if self.dtype == BF16 else 0


def _linear(case: Case, generator: torch.Generator) -> Trial:
    x, weight = inputs = case.operands(generator)
    product = Product.of([inputs])
    out = x.new_empty(case.rows, case.columns)

    def run(x: torch.Tensor, weight: torch.Tensor) -> Any:
        return rowfold.linear(x, weight, out=out)

    def check_peer(found: torch.Tensor) -> None:
        product.check(found, case.peer_error)

    def in_float32() -> Call:
        widened = x.float(), weight.float()
        return Call(lambda *_: peer.linear(*widened), check_peer)

    return Trial(
        inputs=inputs,
        rowfold=writing_to(out, Call(run, lambda _: product.check(out, case.error))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers=(
            {"torch-f32": in_float32}
            if case.float32_peer
            else {"torch": lambda: Call(peer.linear, check_peer)}
        ),
        bytes_moved=_bytes(*inputs, out),
        flops=case.flops([product]),
    )


def _head(case: Case, generator: torch.Generator) -> Trial:
    inputs = case.operands(generator)
    product = Product.of([inputs])
    values = torch.empty(case.rows, dtype=F32, device=case.device)
    out = values, torch.empty_like(values, dtype=torch.int32)

    def run(x: torch.Tensor, weight: torch.Tensor) -> Any:
        return rowfold.linear_argmax(x, weight, index_dtype="int32", out=out)

    def check_peer(found: tuple[torch.Tensor, torch.Tensor]) -> None:
        product.check_greatest(*found, case.peer_error)

    return Trial(
        inputs=inputs,
        rowfold=writing_to(out, Call(run, lambda _: product.check_greatest(*out, case.error))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers={"torch": lambda: Call(peer.linear_argmax, check_peer)},
        bytes_moved=_bytes(*inputs, *out),
        flops=case.flops([product]),
    )


def _group_offsets(case: Case, generator: torch.Generator) -> torch.Tensor:
    lengths = torch.full((case.groups,), case.rows, dtype=torch.int32, device=case.device)
    if case.uneven:
        used = torch.arange(1, case.groups + 1, device=case.device) % EMPTY_EVERY != 0
        offsets = data.power_law_offsets(case.groups * case.rows, int(used.sum()), generator)
        lengths.zero_()[used] = offsets.diff()
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()


def _grouped(case: Case, generator: torch.Generator) -> Trial:
    offsets = _group_offsets(case, generator)
    lengths = offsets.diff().tolist()
    a = data.normal((sum(lengths), case.depth), generator).to(case.dtype)
    b = data.normal((case.groups, case.columns, case.depth), generator).to(case.stored)
    inputs = a, b, offsets
    product = Product.of(zip(a.split(lengths), b, strict=True))
    out = a.new_empty(len(a), case.columns)

    def run(a: torch.Tensor, b: torch.Tensor, offsets: torch.Tensor) -> Any:
        return rowfold.grouped_gemm(a, b, offsets, out=out)

    eager = Call(peer.grouped_gemm, lambda found: product.check(found, case.peer_error))
    return Trial(
        inputs=inputs,
        rowfold=writing_to(out, Call(run, lambda _: product.check(out, case.error))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers={"torch": lambda: eager},
        bytes_moved=_bytes(*inputs, out) - lengths.count(0) * b[0].nbytes,
        flops=case.flops([product]),
    )


def _lists(case: Case, generator: torch.Generator) -> Trial:
    def about(size: int) -> list[int]:
        steps = size // LIST_STEP
        drawn = data.uniform_lengths(case.groups, (steps + 1) // 2, steps * 3 // 2, generator)
        return [LIST_STEP * count for count in drawn.tolist()]

    pairs = [
        replace(case, rows=m, columns=n, depth=k).operands(generator)
        for m, n, k in zip(about(case.rows), about(case.columns), about(case.depth), strict=True)
    ]
    inputs = tuple(matrix for pair in pairs for matrix in pair)
    products = [Product.of([pair]) for pair in pairs]
    out = [a.new_empty(len(a), len(b)) for a, b in pairs]

    def run(*matrices: torch.Tensor) -> Any:
        return rowfold.grouped_gemm(list(matrices[::2]), list(matrices[1::2]), out=out)

    def loop(*matrices: torch.Tensor) -> list[torch.Tensor]:
        return peer.each_product(matrices[::2], matrices[1::2])

    def check(results: Sequence[torch.Tensor], error: float) -> None:
        for product, found in zip(products, results, strict=True):
            product.check(found, error)

    return Trial(
        inputs=inputs,
        rowfold=writing_to(tuple(out), Call(run, lambda _: check(out, case.error))),
        plan=lambda: rowfold.plan(run, *inputs),
        peers={"torch": lambda: Call(loop, lambda found: check(found, case.peer_error))},
        bytes_moved=_bytes(*inputs, *out),
        flops=case.flops(products),
    )


def _bytes(*tensors: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)


# A decoder's projections and its head, at one row, and a layer of experts.
QKV = Case(_linear, 1, 6144, 2560)
GATE_UP = Case(_linear, 1, 19456, 2560)
DOWN = Case(_linear, 1, 2560, 9728)
HEAD = Case(_head, 1, 151936, 2560)
EXPERTS = Case(_grouped, 256, 1536, 2048, groups=128)
QKV_F32 = replace(QKV, dtype=F32, stored=F32)

# Microseconds on an H100.
H100_TARGETS = {
    "linear-qkv": (QKV, 13),
    "linear-gate-up": (GATE_UP, 36),
    "linear-down": (DOWN, 19.5),
    "argmax-1": (HEAD, 262),
    "argmax-16": (replace(HEAD, rows=16), 270),
    "grouped-8x1024": (Case(_grouped, 1024, 4096, 4096, groups=8), 372),
    "grouped-128x256": (EXPERTS, 390),
    "grouped-128x16": (replace(EXPERTS, rows=16), 285),
}

SWEEP_ROWS = (1, 4, 16, 17, 32, 64, 128, 256, 512, 1024, 4096)
WITHOUT_TARGETS = {
    **{f"sweep-{rows}": replace(QKV, rows=rows) for rows in SWEEP_ROWS},
    **{f"sweep-narrow-{rows}": replace(DOWN, rows=rows) for rows in SWEEP_ROWS},
    **{f"fp8-{rows}": replace(GATE_UP, rows=rows, stored=FP8) for rows in (1, 16, 256)},
    **{f"f32-{rows}": replace(QKV_F32, rows=rows) for rows in (1, 1024)},
    "argmax-256": replace(HEAD, rows=256),
    "grouped-uneven": replace(EXPERTS, uneven=True),
    "grouped-odd": Case(_grouped, 250, 1528, 2040, groups=60),
    "odd-1": Case(_linear, 1, 6151, 2568),
    "odd-1000": Case(_linear, 1000, 6152, 2568),
    "unaligned-1000": Case(_linear, 1000, 6151, 2563),  # rows do not start on 16 bytes
    "lists": Case(_lists, 512, 1536, 2048, groups=24, uneven=True),
}

CPU_READ_SHARE = 0.8  # at one row
CPU_FLOAT32_SHARE = 0.5  # of PyTorch's rate, at CPU_ROWS
CPU_ROWS = 256
CPU_CASES = {"bf16": QKV, "f32": QKV_F32}


def workloads(settings: Settings) -> Iterator[Workload]:
    for name, (case, microseconds) in H100_TARGETS.items():
        yield workload(name, case, at_most(microseconds))
    yield from (workload(name, case, None) for name, case in WITHOUT_TARGETS.items())

    for name, case in CPU_CASES.items():
        one_row = replace(case, device="cpu")
        yield workload(f"cpu-{name}-1", one_row, of_read_rate(CPU_READ_SHARE))
        many = replace(one_row, rows=CPU_ROWS, float32_peer=True)
        yield workload(f"cpu-{name}-{CPU_ROWS}", many, faster_than(CPU_FLOAT32_SHARE, "torch-f32"))


def workload(name: str, case: Case, target: Target | None) -> Workload:
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case)
    return Workload(f"gemm/{name}", case.device, str(case), target, clock, prepare)


def _trial(case: Case) -> Trial:
    return case.build(case, torch.Generator(case.device).manual_seed(0))
