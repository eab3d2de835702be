"""Save a language model's logits for some English text: python -m bench.logits OUT.npy."""

import argparse
from pathlib import Path

import numpy as np
import torch

MODEL = "openai-community/gpt2"


def built_in_text() -> str:
    """Return prose that every Python installation holds: its reference manual's execution model."""
    from pydoc_data.topics import topics

    return " ".join(topics["execmodel"].split())


def model_logits(text: str, tokens: int) -> torch.Tensor:
    """Return float32 [tokens, vocabulary] for the start of the text, or for all of a short one."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=tokens).input_ids
    with torch.inference_mode():
        logits: torch.Tensor = model(ids).logits
    return logits[0].float()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.logits", description=__doc__)
    parser.add_argument("output", type=Path, metavar="OUT.npy")
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: from Python's manual")
    parser.add_argument("--tokens", type=int, default=256, help="at most 1024 (default: 256)")
    arguments = parser.parse_args()

    text = arguments.text.read_text(encoding="utf-8") if arguments.text else built_in_text()
    logits = model_logits(text, arguments.tokens)
    np.save(arguments.output, logits.numpy())
    print(f"{arguments.output}: float32 {list(logits.shape)} from {MODEL}")


if __name__ == "__main__":
    main()
