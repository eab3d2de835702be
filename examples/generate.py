"""Stream text from a Llama or Qwen3 checkpoint, computing with rowfold alone.

    pip install torch huggingface_hub safetensors tokenizers
    python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Gravity is"

PyTorch only holds the memory and records the CUDA graph. The prompt is taken as it is, with no chat
template.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rowfold

PAGE_SIZE = 16
Config = Mapping[str, Any]  # a checkpoint's config.json


class Projection(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Layer(NamedTuple):
    qkv: Projection
    q_norm: Tensor | None
    k_norm: Tensor | None
    output: Projection
    mlp_norm: Tensor
    gate_up: Projection
    down: Projection
    next_norm: Tensor  # that of the next layer's input, or of the head's


def rope_of(config: Config) -> dict[str, Any]:
    """Transformers 5 keeps these settings together, and earlier versions apart."""
    given = config.get("rope_parameters") or config.get("rope_scaling") or {}
    older = {"rope_type": given.get("type", "default"), "rope_theta": config.get("rope_theta", 1e4)}
    return {"partial_rotary_factor": config.get("partial_rotary_factor", 1), **older, **given}


def check_config(config: Config) -> None:
    settings = {**config, **rope_of(config)}
    for name, default, allowed in (
        ("model_type", None, ("llama", "qwen3")),
        ("hidden_act", "silu", ("silu",)),
        ("rope_type", None, ("default", "linear", "llama3")),
        ("partial_rotary_factor", 1, (1,)),
        ("use_sliding_window", False, (False,)),
        ("quantization_config", None, (None,)),
    ):
        if settings.get(name, default) not in allowed:
            wanted = " or ".join(map(str, allowed))
            raise ValueError(f"{name} must be {wanted}, got {settings.get(name)}")


def inverse_frequencies(rope: Config, dim: int) -> Tensor:
    plain: Tensor = 1 / rope["rope_theta"] ** (torch.arange(0, dim, 2) / dim)
    if rope["rope_type"] == "default":
        return plain
    slowed = plain / float(rope["factor"])
    if rope["rope_type"] == "linear":
        return slowed
    # Llama 3 slows only the pairs that made few turns over its original context.
    turns = plain * rope["original_max_position_embeddings"] / (2 * math.pi)
    few, many = rope["low_freq_factor"], rope["high_freq_factor"]
    return slowed.lerp(plain, ((turns - few) / (many - few)).clamp(0, 1))


class Model:
    """The weights. With float32 activations they stay as stored, which is as exact and faster."""

    def __init__(
        self, config: Config, stored: Mapping[str, Tensor], device: str, dtype: torch.dtype
    ) -> None:
        def weight(name: str) -> Tensor:
            if name not in stored:
                raise ValueError(f"it has no weight {name}")
            return stored[name].to(device, None if dtype == torch.float32 else dtype)

        def fused(prefix: str, *names: str) -> Projection:
            def joined(kind: str) -> Tensor:
                return torch.cat([weight(f"{prefix}.{name}_proj.{kind}") for name in names])

            has_bias = f"{prefix}.{names[0]}_proj.bias" in stored
            return Projection(joined("weight"), joined("bias") if has_bias else None)

        def layer(number: int) -> Layer:
            at, has_norms = f"model.layers.{number}", config["model_type"] == "qwen3"
            is_last = number + 1 == config["num_hidden_layers"]
            following = "model.norm" if is_last else f"model.layers.{number + 1}.input_layernorm"
            return Layer(
                qkv=fused(f"{at}.self_attn", "q", "k", "v"),
                q_norm=weight(f"{at}.self_attn.q_norm.weight") if has_norms else None,
                k_norm=weight(f"{at}.self_attn.k_norm.weight") if has_norms else None,
                output=fused(f"{at}.self_attn", "o"),
                mlp_norm=weight(f"{at}.post_attention_layernorm.weight"),
                gate_up=fused(f"{at}.mlp", "gate", "up"),
                down=fused(f"{at}.mlp", "down"),
                next_norm=weight(f"{following}.weight"),
            )

        check_config(config)
        self.device, self.dtype, self.eps = device, dtype, config.get("rms_norm_eps", 1e-6)
        self.embedding = weight("model.embed_tokens.weight")
        self.first_norm = weight("model.layers.0.input_layernorm.weight")
        self.layers = [layer(number) for number in range(config["num_hidden_layers"])]
        self.head = (
            self.embedding if config.get("tie_word_embeddings") else weight("lm_head.weight")
        )
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.dim = self.layers[0].output.weight.shape[1] // self.heads
        self.inv_freq = inverse_frequencies(rope_of(config), self.dim).to(device)


class Generation:
    """One sequence. All that a step changes lives on the device, so a graph can replay it."""

    def __init__(self, model: Model, room: int, seed: int = 0, **sampling: Any) -> None:
        self.model, self.sampling = model, sampling
        self.uniforms = torch.rand(room, generator=torch.Generator().manual_seed(seed)).to(
            model.device
        )
        with torch.device(model.device):
            pages = math.ceil(room / PAGE_SIZE)
            shape = (2, pages, PAGE_SIZE, model.kv_heads, model.dim)
            self.caches = [torch.empty(shape, dtype=model.dtype).unbind() for _ in model.layers]
            self.page_table = torch.arange(pages).flip(0)[None]  # any free pages would do
            self.slots = (self.page_table.T * PAGE_SIZE + torch.arange(PAGE_SIZE)).flatten()
            self.token = torch.zeros(1, dtype=torch.int64)
            self.counters = torch.zeros(2, 1, dtype=torch.int64)
            self.position, self.length = self.counters  # the last token's, and one more

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Add the sequence's last tokens to the cache, and return the very last one's features."""
        model, eps = self.model, self.model.eps
        slots = rowfold.gather_rows(self.slots, positions)
        residual = rowfold.convert(rowfold.gather_rows(model.embedding, tokens), model.dtype)
        x: Tensor = rowfold.rms_norm(residual, model.first_norm, eps=eps)
        for layer, (k_cache, v_cache) in zip(model.layers, self.caches, strict=True):
            heads = rowfold.linear(x, *layer.qkv).view(len(tokens), -1, model.dim)
            q, k, v = heads.split_with_sizes((model.heads, model.kv_heads, model.kv_heads), 1)
            rowfold.qkv_prepare(
                q, k, v, positions, model.inv_freq, q_weight=layer.q_norm, k_weight=layer.k_norm,
                eps=eps, k_cache=k_cache, v_cache=v_cache, slots=slots, out=(q, k),
            )  # fmt: skip
            x = rowfold.attention(
                q[None],
                k_cache,
                v_cache,
                causal=True,
                kv_lengths=self.length,
                page_table=self.page_table,
            )
            x = rowfold.linear(x.view(len(tokens), -1), *layer.output)
            rowfold.rms_norm(x, layer.mlp_norm, eps=eps, residual=residual, out=(x, residual))
            gate, up = rowfold.linear(x, *layer.gate_up).chunk(2, 1)
            x = rowfold.linear(rowfold.silu_mul(gate, up), *layer.down)
            rowfold.rms_norm(x, layer.next_norm, eps=eps, residual=residual, out=(x, residual))
        return x[-1:]

    def logits(self, features: Tensor) -> Tensor:
        logits: Tensor = rowfold.linear(features, self.model.head, dtype="float32")
        return logits

    def choose_token(self, features: Tensor) -> None:
        uniform = rowfold.gather_rows(self.uniforms, self.position)
        rowfold.sample(self.logits(features), uniform, out=self.token, **self.sampling)
        rowfold.add(self.counters, 1, out=self.counters)

    def prefill(self, prompt: Sequence[int]) -> Tensor:
        self.counters.copy_(torch.tensor([[len(prompt) - 1], [len(prompt)]]))
        with torch.device(self.model.device):
            return self.forward(torch.tensor(prompt), torch.arange(len(prompt)))

    def step(self) -> None:
        self.choose_token(self.forward(self.token, self.position))

    def tokens(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        step: Callable[[], None] = self.step
        if self.model.device != "cpu":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                self.step()
            step = graph.replay
        self.choose_token(self.prefill(prompt))
        for number in range(count):
            if number > 0:
                step()
            yield int(self.token)


def fetch(model: str, name: str) -> Path:
    """From a folder, or else the Hugging Face hub."""
    if Path(model).is_dir():
        return Path(model, name)
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(model, name))


def read_json(model: str, name: str, optional: bool = False) -> dict[str, Any]:
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return dict(json.loads(fetch(model, name).read_text()))
    except (FileNotFoundError, EntryNotFoundError):
        if optional:
            return {}
        raise


def load(model: str, device: str, dtype: torch.dtype) -> Model:
    from safetensors.torch import load_file

    config = read_json(model, "config.json")
    check_config(config)  # before the weights are downloaded
    shards = read_json(model, "model.safetensors.index.json", optional=True).get("weight_map", {})
    stored: dict[str, Tensor] = {}
    for name in set(shards.values()) or ["model.safetensors"]:
        stored |= load_file(fetch(model, name))
    return Model(config, stored, device, dtype)


def stop_tokens(model: str) -> list[int]:
    config = read_json(model, "config.json") | read_json(
        model, "generation_config.json", optional=True
    )
    stops = config.get("eos_token_id")
    return stops if isinstance(stops, list) else [] if stops is None else [stops]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("model", help="a folder, or a name on the Hugging Face hub")
    add("--prompt", required=True)
    add("--max-tokens", type=int, default=128, help="how many to add at most (default: 128)")
    add("--temperature", type=float, default=0, help="0, the default, is greedy")
    add("--top-k", type=int, default=0)
    add("--top-p", type=float, default=1)
    add("--min-p", type=float, default=0)
    add("--seed", type=int, default=0)
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="default: bfloat16 on a GPU")
    return parser


def main() -> None:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = make_parser()
    options = parser.parse_args()
    sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    dtype = getattr(torch, options.dtype or ("float32" if options.device == "cpu" else "bfloat16"))
    if options.max_tokens < 1:
        parser.error(f"--max-tokens must be at least 1, got {options.max_tokens}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device must be cpu, since PyTorch finds no GPU")
    try:
        rowfold.sample(torch.zeros(1), 0, **sampling)  # which checks them
        model = load(options.model, options.device, dtype)
        tokenizer = Tokenizer.from_file(str(fetch(options.model, "tokenizer.json")))
        stops = stop_tokens(options.model)
    except Exception as error:  # the loaders share no narrower type
        parser.error(f"cannot run {options.model}: {error}")
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        parser.error("--prompt must have at least one token, got none")

    text, times = DecodeStream(skip_special_tokens=True), []
    for token in prompt:
        print(text.step(tokenizer, token) or "", end="")
    generation = Generation(model, len(prompt) + options.max_tokens, options.seed, **sampling)
    for token in generation.tokens(prompt, options.max_tokens):
        times.append(time.perf_counter())
        if token < 0:
            sys.exit(f"\n{options.model} gave logits that are not numbers: try --dtype float32")
        if token in stops:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print(flush=True)
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
