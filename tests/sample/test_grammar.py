"""Sampling under the masks that llguidance makes."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from tests.sample.checks import draw

llguidance = pytest.importorskip("llguidance")
masks = pytest.importorskip("llguidance.numpy")

SCHEMA = {
    "type": "object",
    "properties": {
        "age": {"type": "integer", "minimum": 0, "maximum": 99},
        "pet": {"enum": ["cat", "dog"]},
    },
    "required": ["age", "pet"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False},
}
TOKENS = [
    *(bytes([byte]) for byte in range(256)),
    b'{"',
    b'":',
    b"cat",
    b"dog",
    b"age",
    b"42",
    b"<end>",
]


@dataclass
class Tokenizer:
    tokens = TOKENS
    eos_token_id, bos_token_id = len(TOKENS) - 1, None

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


def test_random_logits_spell_json_of_the_schema(unforced_backend):
    """The logits are padded past the tokenizer's vocabulary, as a model's are."""
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Tokenizer()))
    grammar = llguidance.LLMatcher.grammar_from_json_schema(SCHEMA)
    rng, texts = np.random.default_rng(0), set()
    allowed = masks.allocate_token_bitmask(1, len(TOKENS))
    for seed in range(4):
        matcher, text = llguidance.LLMatcher(tokenizer, grammar), b""
        while not matcher.is_stopped():
            masks.fill_next_token_bitmask(matcher, allowed)
            logits = rng.standard_normal((1, 320), np.float32)
            settings = {"seed": seed, "step": len(text), "top_p": 0.9}
            (token,) = draw(unforced_backend, logits, None, allowed=allowed, **settings).tolist()
            masks.apply_token_bitmask_inplace(logits, allowed)
            assert draw(unforced_backend, logits, None, **settings) == token
            assert matcher.consume_token(token)
            text += TOKENS[token]
        found = json.loads(text)
        assert (found["age"] in range(100), found["pet"] in ("cat", "dog")) == (True, True)
        texts.add(text)
    assert len(texts) > 1
