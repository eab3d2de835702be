"""Stream text from a Llama or Qwen3 checkpoint, computing with rowfold alone.

    pip install torch "transformers>=5.17"
    python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct --prompt "Gravity is"

Transformers only reads the checkpoint, and PyTorch holds the memory and records the CUDA graph. The
prompt is taken as it is, with no chat template.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rowfold

PAGE_SIZE = 16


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


def check_config(config: Any) -> None:
    settings = config.to_dict()
    settings |= settings.get("rope_parameters") or {}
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


class Model:
    """A Transformers model's weights.

    With float32 activations they keep their type, which is as exact and faster.
    """

    def __init__(self, source: Any, device: str, dtype: torch.dtype) -> None:
        def moved(weight: Tensor) -> Tensor:
            return weight.detach().to(device, None if dtype == torch.float32 else dtype)

        def fused(*parts: Any) -> Projection:
            def joined(kind: str) -> Tensor:
                return torch.cat([moved(getattr(part, kind)) for part in parts])

            return Projection(joined("weight"), None if parts[0].bias is None else joined("bias"))

        def layer(block: Any, next_norm: Any) -> Layer:
            attention, mlp, has_norms = block.self_attn, block.mlp, config.model_type == "qwen3"
            return Layer(
                qkv=fused(attention.q_proj, attention.k_proj, attention.v_proj),
                q_norm=moved(attention.q_norm.weight) if has_norms else None,
                k_norm=moved(attention.k_norm.weight) if has_norms else None,
                output=fused(attention.o_proj),
                mlp_norm=moved(block.post_attention_layernorm.weight),
                gate_up=fused(mlp.gate_proj, mlp.up_proj),
                down=fused(mlp.down_proj),
                next_norm=moved(next_norm.weight),
            )

        config, decoder = source.config, source.model
        check_config(config)
        self.device, self.dtype, self.eps = device, dtype, config.rms_norm_eps
        first_norm, *next_norms = *(block.input_layernorm for block in decoder.layers), decoder.norm
        self.embedding = moved(decoder.embed_tokens.weight)
        self.first_norm = moved(first_norm.weight)
        self.layers = [layer(*pair) for pair in zip(decoder.layers, next_norms, strict=True)]
        is_tied = source.lm_head.weight is decoder.embed_tokens.weight
        self.head = self.embedding if is_tied else moved(source.lm_head.weight)
        self.heads: int = config.num_attention_heads
        self.kv_heads: int = config.num_key_value_heads
        self.dim: int = config.head_dim
        self.inv_freq: Tensor = decoder.rotary_emb.inv_freq.to(device)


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


def load(name: str, device: str, dtype: torch.dtype) -> tuple[Model, list[int]]:
    """The model in a folder or on the Hugging Face hub, and the tokens that end its text."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    check_config(config)  # before the weights are downloaded
    config.dtype = None  # "auto" then means the weights' own type, so that none is rounded
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        name,
        config=config,
        dtype="auto" if dtype == torch.float32 else dtype,
        output_loading_info=True,
    )
    source, report = loaded
    if report["missing_keys"]:  # Transformers has filled them with random numbers.
        raise ValueError(f"it has no weight {min(report['missing_keys'])}")
    stops = source.generation_config.eos_token_id
    return Model(source, device, dtype), [stops] if isinstance(stops, int) else stops or []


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
    from tokenizers.decoders import DecodeStream
    from transformers import PreTrainedTokenizerFast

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
        model, stops = load(options.model, options.device, dtype)
        # AutoTokenizer would put its own rules for splitting text in place of the checkpoint's.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(options.model)
    except Exception as error:  # the loaders share no narrower type
        parser.error(f"cannot run {options.model}: {error}")
    prompt = tokenizer.encode(options.prompt)
    if not prompt:
        parser.error("--prompt must have at least one token, got none")

    text, times = DecodeStream(skip_special_tokens=True), []
    for token in prompt:
        print(text.step(tokenizer.backend_tokenizer, token) or "", end="")
    generation = Generation(model, len(prompt) + options.max_tokens, options.seed, **sampling)
    for token in generation.tokens(prompt, options.max_tokens):
        times.append(time.perf_counter())
        if token < 0:
            sys.exit(f"\n{options.model} gave logits that are not numbers: try --dtype float32")
        if token in stops:
            break
        print(text.step(tokenizer.backend_tokenizer, token) or "", end="", flush=True)
    print(flush=True)
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
