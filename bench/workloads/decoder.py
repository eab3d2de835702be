"""One token from a whole decoder: examples/generate.py's step, and Transformers'."""

import functools
import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from bench import timing
from bench.references.compare import require_near
from bench.targets import Target, at_most, faster_than
from bench.workload import Call, Settings, Trial, Workload
from examples import generate

LEGEND = (
    "Decoder: a greedy token after 512 others, with random bf16 weights in a real model's shape. "
    "On the CPU rowfold's activations are float32. Transformers is not compiled; `graph` is its "
    "static cache, replayed in a CUDA graph."
)
CONTEXT = 512
SPARE_ROOM = 64  # in a static cache, for the calls that are timed
SLACK = 0.1  # of the logits' deviation, for the roundings of bf16 in dozens of layers


@dataclass(frozen=True)
class Case:
    device: str
    model_type: str
    sizes: Mapping[str, int]
    target: Target


def sizes(
    layers: int, width: int, mlp: int, heads: int, kv_heads: int, dim: int, tokens: int
) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": dim,
        "vocab_size": tokens,
    }


CASES = {
    "qwen3-4b": Case("cuda", "qwen3", sizes(36, 2560, 9728, 32, 8, 128, 151936), at_most(3400)),
    "cpu-smollm2-135m": Case(
        "cpu", "llama", sizes(30, 576, 1536, 9, 3, 64, 49152), faster_than(2, "bf16", "f32")
    ),
}


def workloads(settings: Settings) -> Iterator[Workload]:
    return (workload(name, case) for name, case in CASES.items())


def workload(name: str, case: Case) -> Workload:
    return Workload(
        f"decoder/{name}",
        case.device,
        f"{case.sizes['num_hidden_layers']} layers of {case.sizes['hidden_size']}",
        case.target,
        timing.clock_for(case.device),
        functools.partial(_trial, case),
        skipped=None if importlib.util.find_spec("transformers") else "needs transformers",
    )


def _check(found: torch.Tensor, expected: torch.Tensor) -> None:
    require_near("the vector of logits", found.flatten(), expected, SLACK)


def _trial(case: Case) -> Trial:
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        case.model_type, tie_word_embeddings=True, **case.sizes
    )
    auto: Any = transformers.AutoModelForCausalLM
    with torch.device(case.device):
        theirs = auto.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
        tokens = torch.randint(config.vocab_size, (CONTEXT + 1,))
    expected = theirs(tokens[None], logits_to_keep=1).logits.flatten().float()
    dtype = torch.float32 if case.device == "cpu" else torch.bfloat16
    ours = generate.Model(theirs, case.device, dtype)
    peers = {"bf16": lambda: _transformers(theirs, tokens, expected)}
    if case.device == "cpu":
        peers["f32"] = lambda: _transformers(theirs.float(), tokens, expected)
    else:
        peers["graph"] = lambda: _static_transformers(theirs, tokens, expected)
    return Trial(
        inputs=(tokens[-1:],),
        rowfold=lambda: _rowfold(ours, tokens, expected),
        plan=None,
        peers=peers,
        bytes_moved=sum(weight.nbytes for weight in theirs.parameters()),
    )


def _rowfold(model: generate.Model, tokens: torch.Tensor, expected: torch.Tensor) -> Call:
    generation = generate.Generation(model, CONTEXT + SPARE_ROOM, temperature=0)
    generation.choose_token(generation.prefill(tokens[:-1].tolist()))
    counters = generation.counters.clone()

    def step(token: torch.Tensor) -> torch.Tensor:
        generation.counters.copy_(counters)
        features = generation.forward(token, generation.position)
        generation.choose_token(features)
        return features

    return Call(step, lambda features: _check(generation.logits(features), expected))


def _transformers(model: Any, tokens: torch.Tensor, expected: torch.Tensor) -> Call:
    cache = model(tokens[None, :-1], logits_to_keep=1).past_key_values

    def step(token: torch.Tensor) -> Any:
        logits = model(token[None], past_key_values=cache).logits
        cache.crop(-1)
        return logits, logits.argmax()

    return Call(step, lambda found: _check(found[0], expected), capturable=False)


def _static_transformers(model: Any, tokens: torch.Tensor, expected: torch.Tensor) -> Call:
    """The check holds for the first step only, since each adds to the cache."""
    import transformers

    cache = transformers.StaticCache(model.config, CONTEXT + SPARE_ROOM)
    model(tokens[None, :-1], past_key_values=cache, logits_to_keep=1)

    def step(token: torch.Tensor) -> Any:
        logits = model(token[None], past_key_values=cache).logits
        return logits, logits.argmax()

    return Call(step, lambda found: _check(found[0], expected))
