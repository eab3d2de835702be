"""Rotations and norms against those of Transformers' models."""

import pytest
import torch

import rowfold

POSITIONS = torch.tensor([0, 1, 2, 77, 1500, 2047])


def random_heads(count, dim):
    return torch.randn(len(POSITIONS), count, dim, generator=torch.Generator().manual_seed(count))


def test_halves_and_the_norm_are_llamas():
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    rotary = llama.LlamaRotaryEmbedding(llama.LlamaConfig(hidden_size=256, num_attention_heads=4))
    norm = llama.LlamaRMSNorm(64).requires_grad_(False)
    norm.weight.copy_(random_heads(1, 64)[0, 0])
    q, k = random_heads(4, 64), random_heads(2, 64)
    angles = rotary(q, POSITIONS[None])
    expected = llama.apply_rotary_pos_emb(norm(q)[None], k[None], *angles, unsqueeze_dim=2)
    found = rowfold.qkv_prepare(q, k, None, POSITIONS, rotary.inv_freq, q_weight=norm.weight)
    for heads, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(heads, wanted[0])


def test_a_partial_interleaved_rotation_is_gpt_js():
    gptj = pytest.importorskip("transformers.models.gptj.modeling_gptj")
    x, inv_freq = random_heads(4, 64), 1.0 / 10000 ** (torch.arange(0, 16, 2) / 16)
    sines, cosines = gptj.create_sinusoidal_positions(2048, 16)[None, POSITIONS].chunk(2, dim=-1)
    turned = gptj.apply_rotary_pos_emb(x[None, ..., :16], sines, cosines)[0]
    found = rowfold.rope(x, POSITIONS, inv_freq, interleaved=True)
    torch.testing.assert_close(found, torch.cat([turned, x[..., 16:]], dim=-1))
