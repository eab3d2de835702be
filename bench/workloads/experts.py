"""The workloads of routing and of a mixture-of-experts layer, and their targets."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import rowfold
from bench import data, timing
from bench.peers import experts as peers
from bench.references.experts import Layer, Mixed, Router, check_layer, check_route
from bench.targets import Target, at_most
from bench.workload import Call, Settings, Trial, Workload, writing_to

LEGEND = (
    "Experts: route is tokens x experts, with sigmoid scores, a bias, 4 of 8 groups and k=8. layer "
    "is the router's linear, route and mixture_of_experts in bf16, as tokens x width x inner. "
    "int4 is the same layer with int4 experts, which torch takes dequantised."
)


class Model(NamedTuple):
    experts: int
    k: int
    width: int
    inner: int
    int4: bool = False


QWEN3_30B, MIXTRAL = Model(128, 8, 2048, 768), Model(8, 2, 4096, 14336)

# Microseconds on an H100, by the number of tokens.
ROUTE_TARGETS = {64: 1.9, 16384: 11.5}
LAYER_TARGETS = {1: 38, 16: 280, 256: 440, 8192: 1250}
INT4_TARGETS = {1: 22, 16: 100, 256: None, 8192: None}
MIXTRAL_TOKENS = (1, 64, 4096)

BATCHES = 4  # Calls take turns with these, so that L2 does not hold a few tokens' experts.


def workloads(settings: Settings) -> Iterator[Workload]:
    for tokens, microseconds in ROUTE_TARGETS.items():
        yield routing(f"route-{tokens}", tokens, 256, at_most(microseconds))
    for tokens, microseconds in LAYER_TARGETS.items():
        yield mixing(f"layer-{tokens}", tokens, QWEN3_30B, at_most(microseconds))
    for tokens, most in INT4_TARGETS.items():
        target = None if most is None else at_most(most)
        yield mixing(f"int4-{tokens}", tokens, QWEN3_30B._replace(int4=True), target)
    yield from (mixing(f"mixtral-{tokens}", tokens, MIXTRAL, None) for tokens in MIXTRAL_TOKENS)


def routing(
    name: str, tokens: int, experts: int, target: Target | None, device: str = "cuda"
) -> Workload:
    prepare = functools.partial(_route_trial, tokens, experts, device)
    return Workload(
        f"experts/{name}",
        device,
        f"{tokens}x{experts} f32",
        target,
        timing.clock_for(device),
        prepare,
    )


def mixing(
    name: str, tokens: int, model: Model, target: Target | None, device: str = "cuda"
) -> Workload:
    shape = f"{tokens}x{model.width}x{model.inner}, {model.k} of {model.experts}"
    prepare = functools.partial(_layer_trial, tokens, model, device)
    return Workload(f"experts/{name}", device, shape, target, timing.clock_for(device), prepare)


def _route_trial(tokens: int, experts: int, device: str) -> Trial:
    generator = torch.Generator(device).manual_seed(0)
    logits = data.normal((tokens, experts), generator)
    router = Router(8, data.normal((experts,), generator) / 10, 8, 4, 2.5)
    out = logits.new_empty(tokens, router.k), logits.new_empty(tokens, router.k, dtype=torch.int32)
    check, settings = functools.partial(check_route, logits, router), router._asdict()

    def run(logits: torch.Tensor) -> Any:
        return rowfold.route(logits, score="sigmoid", out=out, **settings)

    return Trial(
        inputs=(logits,),
        rowfold=writing_to(out, Call(run, check)),
        plan=lambda: rowfold.plan(run, logits),
        peers={"torch": lambda: Call(functools.partial(peers.route, router=router), check)},
        bytes_moved=logits.nbytes + out[0].nbytes + out[1].nbytes,
    )


def _layer_trial(tokens: int, model: Model, device: str) -> Trial:
    generator = torch.Generator(device).manual_seed(0)

    def weight(*shape: int) -> torch.Tensor:
        return data.normal(shape, generator).mul_(shape[-1] ** -0.5).bfloat16()

    experts, k, width, inner, int4 = model
    layer = Layer(
        weight(experts, width), weight(experts, 2 * inner, width), weight(experts, width, inner), k
    )
    stored: list[Any] = [layer.gate_up, layer.down]
    if int4:
        stored = [rowfold.quantize(plain, "int4") for plain in stored]
        layer = layer._replace(gate_up=stored[0].dequantize(), down=stored[1].dequantize())
    batches = data.normal((BATCHES, tokens, width), generator).bfloat16()
    turns, check = itertools.cycle(range(BATCHES)), functools.partial(check_layer, layer)

    def run(batches: torch.Tensor) -> Mixed:
        x = batches[next(turns)]
        logits = rowfold.linear(x, layer.router, dtype="float32")
        weights, chosen = rowfold.route(logits, k, index_dtype="int32")
        return Mixed(x, chosen, rowfold.mixture_of_experts(x, chosen, weights, *stored))

    used = sum(len((x.float() @ layer.router.float().T).topk(k).indices.unique()) for x in batches)
    expert_bytes = sum(weight.nbytes for weight in stored) // experts
    return Trial(
        inputs=(batches,),
        rowfold=lambda: Call(run, check),
        plan=None,
        peers={"torch": lambda: Call(lambda x: peers.layer(x[next(turns)], layer), check)},
        bytes_moved=(used * expert_bytes + 2 * batches.nbytes) // BATCHES,
        flops=6 * tokens * k * width * inner,
    )
