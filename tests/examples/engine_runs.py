"""Tiny random models, and runs of the example engine on them."""

import torch
import transformers

import rowfold
from examples.engine import Engine, Limits, Request, pages_for
from rowfold.transformers import Model

SIZES = {
    "vocab_size": 300,
    "hidden_size": 192,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.1,
    "eos_token_id": None,
}
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
KINDS = {
    "qwen3": ("qwen3", {"tie_word_embeddings": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA_3}),
    "mistral": ("mistral", {"sliding_window": 9}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "experts": (
        "qwen3_moe",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    ),
    "biased": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0},
        },
    ),
}
PROMPT = list(range(3, 40))


def random_model(kind):
    """Its norms and biases are random too."""
    torch.manual_seed(0)
    model_type, settings = KINDS[kind]
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.add_(0.2 * torch.randn_like(weight))
    return model


def greedy_tokens(model, prompt, count):
    found = model.generate(
        torch.tensor([prompt]), do_sample=False, max_new_tokens=count, eos_token_id=None
    )
    return found[0, len(prompt) :].tolist()


def ours_from(theirs, device="cpu", quantize=None):
    return Model(theirs, quantize).to(device)


def logits_by_length(model, dtype, request, step_tokens):
    """Return the request's tokens, and the logits that follow each of its chunks."""
    engine = Engine(model, dtype, Limits(pages_for(request), step_tokens=step_tokens))
    sequence, logits = engine.submit(request), {}
    engine.step()
    while engine.in_flight:
        logits[engine.in_flight.chunks[0].end] = engine.in_flight.logits[0].to("cpu", copy=True)
        engine.step()
    return request.prompt + sequence.output, logits


def some_logits(model, dtype):
    """Return the input of a short generation, some of its positions, and their logits."""
    tokens, logits = logits_by_length(model, dtype, Request(PROMPT, 12), step_tokens=20)
    return (
        torch.tensor([tokens]),
        [length - 1 for length in logits],
        torch.stack([*logits.values()]),
    )


def outputs(model, dtype, requests, limits, stops=(), gap=0):
    """The requests arrive `gap` steps apart."""
    engine, sequences = Engine(model, dtype, limits, stops), []
    for request in requests:
        sequences.append(engine.submit(request))
        for _ in range(gap):
            engine.step()
    found = [list(engine.stream(sequence)) for sequence in sequences]
    assert sorted(engine.scheduler.free_pages) == list(range(limits.pages))
    rowfold.check()
    return found
