"""The C example of a decoder, against the same model in float64 with no cache."""

import math
import os
import subprocess

import numpy as np

import rowfold
from tests.sample.reference import Filtered, Row

VOCABULARY, WIDTH, HIDDEN, HEADS, KV_HEADS, DIM = 100, 64, 160, 4, 2, 16
STEPS, FIRST_TOKEN, SEED = 10, 7, 1

#: Each weight's mean and shape, in the order in which they are drawn.
WEIGHTS = {
    "embedding": (0, (VOCABULARY, WIDTH)),
    "attention_norm": (1, (WIDTH,)),
    "q": (0, (HEADS, DIM, WIDTH)),
    "k": (0, (KV_HEADS, DIM, WIDTH)),
    "v": (0, (KV_HEADS, DIM, WIDTH)),
    "output": (0, (WIDTH, HEADS * DIM)),
    "mlp_norm": (1, (WIDTH,)),
    "gate": (0, (HIDDEN, WIDTH)),
    "up": (0, (HIDDEN, WIDTH)),
    "down": (0, (WIDTH, HIDDEN)),
    "final_norm": (1, (WIDTH,)),
    "head": (0, (VOCABULARY, WIDTH)),
}


def uniforms(state):
    while True:
        state = (state * 1664525 + 1013904223) % 2**32
        yield (state >> 8) / 2**24


def draw_weights(stream):
    return {
        name: mean + (np.fromiter(stream, float, math.prod(shape)).reshape(shape) - 0.5) / 2
        for name, (mean, shape) in WEIGHTS.items()
    }


def normed(x, weight):
    return x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-6) * weight


def rotated(heads):
    """Of [heads, tokens, dim]."""
    angles = np.outer(np.arange(heads.shape[1]), 0.5 ** np.arange(DIM // 2))
    turned = (heads[..., : DIM // 2] + 1j * heads[..., DIM // 2 :]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def next_logits(weights, tokens):
    x = weights["embedding"][tokens]
    inputs = normed(x, weights["attention_norm"])
    q, k, v = (np.einsum("tw,hdw->htd", inputs, weights[name]) for name in "qkv")
    k, v = (np.repeat(heads, HEADS // KV_HEADS, 0) for heads in (k, v))
    shares = np.exp(np.einsum("hd,htd->ht", rotated(q)[:, -1], rotated(k)) / math.sqrt(DIM))
    attended = np.einsum("ht,htd->hd", shares / shares.sum(-1, keepdims=True), v)
    x = x[-1] + weights["output"] @ attended.ravel()
    gate, up = (weights[name] @ normed(x, weights["mlp_norm"]) for name in ("gate", "up"))
    x = x + weights["down"] @ (gate / (1 + np.exp(-gate)) * up)
    return weights["head"] @ normed(x, weights["final_norm"])


def decode():
    stream = uniforms(SEED)
    weights = draw_weights(stream)
    tokens, logprobs = [FIRST_TOKEN], []
    for _ in range(STEPS):
        row, uniform = Row(next_logits(weights, tokens)), next(stream)
        edges = Filtered(row, temperature=0.8, top_k=20).edges
        assert np.abs(edges - uniform).min() > 1e-4, "rounding could decide this draw"
        tokens.append(int(np.searchsorted(edges, uniform)) - 1)
        logprobs.append(row.log_softmax[tokens[-1]])
    return tokens[1:], logprobs


def test_the_example_decodes_as_float64_does_without_a_cache(build, device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    printed = subprocess.check_output(
        build / "example_decode_step", env=os.environ | hidden, text=True
    )
    heading, *steps = printed.splitlines()
    assert heading.startswith(f"decoding on {rowfold.device_info(device).name} (")
    tokens, logprobs = decode()
    assert [int(step.split()[1]) for step in steps] == tokens
    np.testing.assert_allclose([float(step.split()[3]) for step in steps], logprobs, atol=1e-4)
