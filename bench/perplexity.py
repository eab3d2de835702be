"""A language model's perplexity on a text, with its layers' weights in each quantised format.

    python -m bench.perplexity TEXT_FILE

Every Linear but the output head is quantised by `rowfold.quantize` and run by `rowfold.linear`.
"""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rowfold

SETTINGS: list[tuple[Any, tuple[int, int]] | None] = [
    None,
    ("int8", (1, 128)),
    ("fp8", (128, 128)),
    ("int4", (1, 128)),
    ("int4", (1, 32)),
]


def perplexity(model: Any, windows: torch.Tensor) -> float:
    """Each window starts without context, so its first token is not scored."""
    losses = [model(window[None], labels=window[None]).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--window", type=int, default=512, help="the tokens in each window")
    parser.add_argument("--windows", type=int, default=8, help="how many to take from the start")
    options = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(options.text.read_text()).input_ids, device=options.device)
    count = options.windows * options.window
    if len(tokens) < count:
        parser.error(f"the text has {len(tokens)} tokens, and the windows need {count}")
    windows = tokens[:count].view(options.windows, options.window)

    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    model.to(options.device)
    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    head = model.get_output_embeddings()
    layers = [layer for layer in linears if layer is not head]
    head.forward = partial(rowfold.linear, weight=head.weight, bias=head.bias)
    elements = sum(layer.weight.numel() for layer in layers)

    print("| Weights | Block | Bits an element | Perplexity |\n| --- | --- | --- | --- |")
    for setting in SETTINGS:
        size = 0
        for layer in layers:
            weight: Any = layer.weight
            if setting is not None:
                weight = rowfold.quantize(weight, setting[0], block=setting[1])
            layer.forward = partial(rowfold.linear, weight=weight, bias=layer.bias)  # type: ignore[method-assign]
            size += weight.nbytes
        name, block = setting or ("bfloat16", "")
        bits, score = 8 * size / elements, perplexity(model, windows)
        print(f"| {name} | {block} | {bits:.2f} | {score:.2f} |", flush=True)


if __name__ == "__main__":
    main()
