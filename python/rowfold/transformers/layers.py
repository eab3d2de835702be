"""A decoder's weights, fused and perhaps quantised, and the calls that run them.

The tokens of a batch are the rows of one matrix. Which sequence a row is of, and where its keys
and values are kept, is the caller's to know: `patch` has Transformers' caches, and an engine has
its own.

Inside a layer, modules are run by `forward`, since a module's call takes the host microseconds.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

import rowfold

from .._quantized import Format, Quantized

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
#: The other scalings change their frequencies with the length of the batch's longest sequence.
ROPE_TYPES = ("default", "linear", "llama3", "yarn")
MAX_HEAD_DIM = 256  # attention's


def check_config(config: Any) -> None:
    """Raise a ValueError that names the setting, unless these layers compute what `config` says."""
    settings = config.to_dict()
    settings |= settings.get("rope_parameters") or {}
    for name, default, allowed in (
        ("model_type", None, MODEL_TYPES),
        ("hidden_act", "silu", ("silu", "swish")),
        ("rope_type", None, ROPE_TYPES),
        ("partial_rotary_factor", 1, (1,)),
        ("is_causal", True, (True,)),
        ("quantization_config", None, (None,)),
    ):
        if settings.get(name, default) not in allowed:
            wanted = " or ".join(map(str, allowed))
            raise ValueError(f"{name} must be {wanted}, got {settings.get(name)}")
    dim = settings.get("head_dim") or config.hidden_size // config.num_attention_heads
    if dim > MAX_HEAD_DIM:
        raise ValueError(f"head_dim must be at most {MAX_HEAD_DIM}, got {dim}")


def joined(*parts: Tensor) -> nn.Parameter:
    """The parts' rows as one frozen parameter. A single part is not copied."""
    rows = [part.detach() for part in parts]
    return nn.Parameter(rows[0] if len(rows) == 1 else torch.cat(rows), requires_grad=False)


class Projection(nn.Module):
    """A weight, plain or quantised, and its bias. Calling it is calling `rowfold.linear`."""

    def __init__(
        self, weight: nn.Parameter, bias: nn.Parameter | None, quantize: Format | None
    ) -> None:
        super().__init__()
        self.weight = weight if quantize is None else rowfold.quantize(weight, quantize)
        self.bias = bias

    @classmethod
    def of(cls, *linears: Any, quantize: Format | None) -> Self:
        """One projection that gives the results of all these, side by side."""
        biases = [part.bias for part in linears if part.bias is not None]
        if 0 < len(biases) < len(linears):
            raise ValueError("projections that are fused must all have a bias, or all have none")
        bias = joined(*biases) if biases else None
        return cls(joined(*(part.weight for part in linears)), bias, quantize)

    def forward(self, x: Tensor, **options: Any) -> Any:
        return rowfold.linear(x, self.weight, self.bias, **options)

    def rows(self, ids: Tensor, dtype: torch.dtype) -> Any:
        """Use the weight as an embedding."""
        if isinstance(self.weight, Quantized):
            out = ids.new_empty((*ids.shape, self.weight.shape[1]), dtype=dtype)
            return rowfold.gather_rows(self.weight, ids, out=out)
        rows = rowfold.gather_rows(self.weight, ids)
        return rows if rows.dtype == dtype else rowfold.convert(rows, dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`to` and its like come here. They move packed bytes, and convert only floats."""
        if isinstance(self.weight, Quantized):
            self.weight = Quantized._of(self.weight._description, fn(self.weight._packed))
        return super()._apply(fn, recurse)


class Dense(nn.Module):
    def __init__(self, mlp: Any, quantize: Format | None) -> None:
        super().__init__()
        self.gate_up = Projection.of(mlp.gate_proj, mlp.up_proj, quantize=quantize)
        self.down = Projection.of(mlp.down_proj, quantize=quantize)

    def forward(self, residual: Tensor, norm_weight: Tensor, eps: float) -> Any:
        inner = self.gate_up.forward(residual, norm_weight=norm_weight, eps=eps, gated=True)
        return self.down.forward(inner, residual=residual)


class Experts(nn.Module):
    """The router is never quantised: it is small, and an error in it changes the experts."""

    def __init__(self, mlp: Any, quantize: Format | None) -> None:
        super().__init__()
        self.router = joined(mlp.gate.weight)
        self.gate_up = Projection(joined(mlp.experts.gate_up_proj), None, quantize)
        self.down = Projection(joined(mlp.experts.down_proj), None, quantize)
        self.k: int = mlp.gate.top_k
        self.renormalize: bool = mlp.gate.norm_topk_prob

    def forward(self, residual: Tensor, norm_weight: Tensor, eps: float) -> Any:
        x = rowfold.rms_norm(residual, norm_weight, eps=eps)
        logits = rowfold.linear(x, self.router, dtype="float32")
        weights, experts = rowfold.route(logits, self.k, renormalize=self.renormalize)
        x = rowfold.mixture_of_experts(x, experts, weights, self.gate_up.weight, self.down.weight)
        return rowfold.add(residual, x)


class Layer(nn.Module):
    """Layer `index` of a Transformers decoder, such as a causal model's `.model`."""

    def __init__(self, decoder: Any, index: int, quantize: Format | None = None) -> None:
        super().__init__()
        config, block = decoder.config, decoder.layers[index]
        attention, has_norms = block.self_attn, hasattr(block.self_attn, "q_norm")
        self.attention_norm = joined(block.input_layernorm.weight)
        self.qkv = Projection.of(
            attention.q_proj, attention.k_proj, attention.v_proj, quantize=quantize
        )
        self.q_norm = joined(attention.q_norm.weight) if has_norms else None
        self.k_norm = joined(attention.k_norm.weight) if has_norms else None
        self.output = Projection.of(attention.o_proj, quantize=quantize)
        self.mlp_norm = joined(block.post_attention_layernorm.weight)
        self.mlp = (Experts if hasattr(block.mlp, "experts") else Dense)(block.mlp, quantize)

        self.heads: int = config.num_attention_heads
        self.kv_heads: int = config.num_key_value_heads
        self.dim: int = attention.head_dim
        self.eps: float = config.rms_norm_eps
        # YaRN lengthens both q and k by its factor.
        self.scale: float = attention.scaling * decoder.rotary_emb.attention_scaling**2
        has_window = config if config.model_type == "mistral" else attention
        self.window: int | None = getattr(has_window, "sliding_window", None)

    def forward(
        self,
        residual: Tensor,
        positions: Tensor,
        inv_freq: Tensor,
        attend: Callable[..., Tensor],
        *,
        k_cache: Tensor | None = None,
        v_cache: Tensor | None = None,
        slots: Tensor | int | None = None,
        wanted: Tensor | None = None,
    ) -> Any:
        """Return the next residual stream, a new [tokens, width] of the same type.

        positions, inv_freq, k_cache, v_cache, slots: as for `rowfold.qkv_prepare`.
        attend: is called as `attend(q, k, v, causal=True, window=..., scale=...)` with these
            tokens' heads, [tokens, heads, dim], once they are in the caches. It returns
            `rowfold.attention` over all their sequences' keys, with those settings.
        wanted: the only tokens whose queries `attend` gets, and whose rows are returned. A last
            layer needs only the keys and values of the rest. A causal `attention` takes its
            queries for each sequence's last tokens, so those are the ones to name.
        """
        qkv = self.qkv.forward(residual, norm_weight=self.attention_norm, eps=self.eps)
        heads = self.heads, self.kv_heads, self.kv_heads
        q, k, v = qkv.view(-1, sum(heads), self.dim).split_with_sizes(heads, 1)
        q, k = rowfold.qkv_prepare(
            q, k, v, positions, inv_freq, q_weight=self.q_norm, k_weight=self.k_norm, eps=self.eps,
            k_cache=k_cache, v_cache=v_cache, slots=slots,
        )  # fmt: skip
        if wanted is not None:
            q, residual = rowfold.gather_rows(q, wanted), rowfold.gather_rows(residual, wanted)
        attended = attend(q, k, v, causal=True, window=self.window, scale=self.scale)
        attended = attended.reshape(-1, self.heads * self.dim)
        residual = self.output.forward(attended, residual=residual)
        return self.mlp.forward(residual, self.mlp_norm, self.eps)


def embedding_and_head(source: Any, quantize: Format | None) -> tuple[Projection, Projection]:
    """A model's first and last weights. They are one object if tied, or if there is no head."""
    table, head = source.get_input_embeddings().weight, source.get_output_embeddings()
    embedding = Projection(joined(table), None, quantize)
    if head is None or (head.weight is table and head.bias is None):
        return embedding, embedding
    return embedding, Projection.of(head, quantize=quantize)


class Model(nn.Module):
    """All the weights of a Transformers causal model, for an engine that runs `layers` itself.

    The source is left as it is, and shares the weights that are neither fused nor quantised. They
    keep its device and type, whatever the activations' type: `to(device)` moves them.
    """

    def __init__(self, source: Any, quantize: Format | None = None) -> None:
        super().__init__()
        check_config(source.config)
        decoder = source.model
        self.embedding, self.head = embedding_and_head(source, quantize)
        self.layers = nn.ModuleList(Layer(decoder, i, quantize) for i in range(len(decoder.layers)))
        self.norm = joined(decoder.norm.weight)
        self.inv_freq = joined(decoder.rotary_emb.inv_freq.float())
        self.eps: float = source.config.rms_norm_eps

    def embed(self, tokens: Tensor, dtype: torch.dtype) -> Any:
        """The first residual stream, whose type all the activations then have."""
        return self.embedding.rows(tokens, dtype)

    def logits(self, residual: Tensor, dtype: torch.dtype = torch.float32) -> Any:
        """The logits of some rows of the last residual stream."""
        return self.head(residual, norm_weight=self.norm, eps=self.eps, dtype=dtype)
