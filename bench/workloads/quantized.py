"""The workloads of products with quantised weights, and their targets."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import torch

import rowfold
from bench import data, timing
from bench.peers import gemm as plain_peer
from bench.peers import quantized as peer
from bench.references.gemm import SPLIT_ERROR, TENSOR_CORE_ERROR, Product
from bench.targets import Target, at_most, times_workload
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Quantised weights: shapes are rows x N x K, with bf16 x, and then the block of a scale. "
    "torch-bf16 is linear with the dequantised weight, torch-int4 is _weight_int4pack_mm, and "
    "torch-fp8 is _scaled_mm, which needs x in fp8 too and has one scale for each matrix."
)


class Case(NamedTuple):
    format: Literal["int4", "int8", "fp8", "bf16"]
    block: tuple[int, int]
    rows: int = 1
    columns: int = 19456
    depth: int = 2560
    device: str = "cuda"


INT4, INT8, FP8 = Case("int4", (1, 128)), Case("int8", (128, 128)), Case("fp8", (128, 128))

# Microseconds on an H100, by the number of rows.
BYTE_TARGETS = {1: 19, 16: 20, 64: 26, 256: 56, 4096: 640}
H100_TARGETS: dict[Case, dict[int, Any]] = {
    INT4: {1: 12.5, 16: 14, 64: 22, 256: 66, 4096: 700},
    INT8: BYTE_TARGETS,
    FP8: BYTE_TARGETS,
}
DOWN = INT4._replace(columns=2560, depth=9728)
WITHOUT_TARGETS = {
    **{f"int4-{rows}": INT4._replace(rows=rows) for rows in (4, 8, 32, 1024)},
    **{f"int4-narrow-{rows}": DOWN._replace(rows=rows) for rows in (1, 16, 256)},
    **{f"int4-by-32-{rows}": INT4._replace(block=(1, 32), rows=rows) for rows in (1, 64)},
    "int4-odd-1": INT4._replace(columns=6151, depth=2568),
}
CPU_SPEEDUPS = {INT4: 2.0, INT8: 1.4, FP8: 1.4}  # over a bf16 weight, at one row

COPIES = 6  # Calls take turns with these, so that no cache holds the weight.


def workloads(settings: Settings) -> Iterator[Workload]:
    on_gpu = [
        (f"{case.format}-{rows}", case._replace(rows=rows), at_most(microseconds))
        for case, targets in H100_TARGETS.items()
        for rows, microseconds in targets.items()
    ]
    untargeted = [(name, case, None) for name, case in WITHOUT_TARGETS.items()]
    # Many rows slow the chip's clock for a while, which would cost the next row up to a quarter.
    for name, case, target in sorted([*on_gpu, *untargeted], key=lambda each: each[1].rows):
        yield workload(name, case, target)
    yield workload("cpu-bf16-1", INT8._replace(format="bf16", device="cpu"), None)
    for case, speedup in CPU_SPEEDUPS.items():
        target = times_workload(1 / speedup, "quantized/cpu-bf16-1")
        yield workload(f"cpu-{case.format}-1", case._replace(device="cpu"), target)


def workload(name: str, case: Case, target: Target | None) -> Workload:
    shape = f"{case.rows}x{case.columns}x{case.depth}"
    if case.format != "bf16":
        shape += ", {}x{}".format(*case.block)
    clock, prepare = timing.clock_for(case.device), functools.partial(_trial, case)
    return Workload(f"quantized/{name}", case.device, shape, target, clock, prepare)


def _in_turn(function: Callable[..., Any], make: Callable[[], tuple[Any, ...]]) -> Any:
    """A function of x, which takes its other arguments from each copy in turn."""
    turns = itertools.cycle([make() for _ in range(COPIES)])
    return lambda x: function(x, *next(turns))


def _trial(case: Case) -> Trial:
    generator = torch.Generator(case.device).manual_seed(0)
    x = data.normal((case.rows, case.depth), generator).bfloat16()
    plain = data.normal((case.columns, case.depth), generator).bfloat16()

    def make() -> Any:
        if case.format == "bf16":
            return plain.clone()
        return rowfold.quantize(plain, case.format, block=case.block)

    weight, out = make(), x.new_empty(case.rows, case.columns)
    # Only a GPU rounds the elements to x's type.
    exact = torch.bfloat16 if x.is_cuda else torch.float32
    elements = plain if case.format == "bf16" else weight.dequantize(exact)
    product = Product.of([(x, elements)])
    run = _in_turn(functools.partial(rowfold.linear, out=out), lambda: (make(),))
    return Trial(
        inputs=(x,),
        rowfold=writing_to(out, Call(run, lambda _: product.check(out, TENSOR_CORE_ERROR))),
        plan=lambda: rowfold.plan(run, x),
        peers=_peers(case, x, weight, elements.bfloat16()),
        bytes_moved=x.nbytes + weight.nbytes + out.nbytes,
        flops=2 * out.numel() * case.depth if x.is_cuda else 0,
    )


def _peers(
    case: Case, x: torch.Tensor, weight: Any, elements: torch.Tensor
) -> dict[str, Callable[[], Call]]:
    def checked(run: Callable[..., Any], x: torch.Tensor) -> Call:
        product = Product.of([(x, elements)])
        return Call(run, lambda found: product.check(found, SPLIT_ERROR))

    def bf16() -> Call:
        return checked(_in_turn(plain_peer.linear, lambda: (elements.clone(),)), x)

    def int4() -> Call:
        arrays = weight.__getstate__()
        pack = functools.partial(peer.pack_int4, arrays["codes"], arrays["scales"])
        return checked(_in_turn(peer.int4_linear, pack), x)

    def fp8() -> Call:
        narrow, codes = x.to(torch.float8_e4m3fn), elements.to(torch.float8_e4m3fn)
        one = x.new_ones((), dtype=torch.float32)
        run = _in_turn(peer.fp8_linear, lambda: (codes.clone(), one))
        product = Product.of([(narrow, codes)])
        return Call(lambda _: run(narrow), lambda found: product.check(found, SPLIT_ERROR))

    peers = {"torch-bf16": bf16}
    if x.is_cuda and case.format == "int4" and case.depth % 128 == 0:
        peers["torch-int4"] = int4
    if x.is_cuda and case.format == "fp8":
        peers["torch-fp8"] = fp8
    return peers
