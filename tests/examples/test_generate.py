"""examples/generate.py: its options, the checkpoints that it loads, and its refusals."""

import json
import re
import runpy
import shutil
import sys

import pytest
import torch

transformers = pytest.importorskip("transformers")

import rowfold  # noqa: E402
from examples import generate  # noqa: E402
from tests.examples.engine_runs import (  # noqa: E402
    PROMPT,
    SIZES,
    greedy_tokens,
    random_model,
    some_logits,
)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A Qwen3 in several files, whose words are numbers."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = tmp_path_factory.mktemp("checkpoint")
    model = random_model("qwen3")
    model.save_pretrained(folder, max_shard_size="1MB")
    tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(SIZES["vocab_size"])}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "1 {{ messages[0].content }}{% if add_generation_prompt %} 2{% endif %}"
    (folder / "chat_template.jinja").write_text(template)
    return folder, model


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["generate.py", *map(str, arguments)])
        capsys.readouterr()
        generate.main()
        return capsys.readouterr()

    return run


def test_the_command_streams_the_greedy_text(run, checkpoint, device):
    folder, model = checkpoint
    options = ("--max-tokens", 30, "--device", device, "--dtype", "float32")
    printed = run(folder, "--prompt", "5 6 7", *options)
    assert list(map(int, printed.out.split())) == [5, 6, 7, *greedy_tokens(model, [5, 6, 7], 30)]
    assert re.search(r"[\d.]+ tokens a second\n$", printed.err)


def test_a_seed_decides_the_sampled_text(run, checkpoint, device):
    def sampled(seed, where=device):
        options = ("--temperature", 2, "--top-p", 0.9, "--max-tokens", 12, "--dtype", "float32")
        return run(checkpoint[0], "--prompt", "5", "--seed", seed, "--device", where, *options).out

    assert sampled(1) == sampled(1, "cpu") != sampled(2)
    assert len(set(sampled(1).split())) > 6


def test_the_script_runs_from_any_folder(checkpoint, root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(root)])
    for name in [name for name in sys.modules if name.partition(".")[0] == "examples"]:
        monkeypatch.delitem(sys.modules, name)
    options = ["--prompt", "5", "--max-tokens", "2", "--device", "cpu"]
    monkeypatch.setattr(sys, "argv", ["generate.py", str(checkpoint[0]), *options])
    runpy.run_path(str(root / "examples/generate.py"), run_name="__main__")
    assert [*map(int, capsys.readouterr().out.split())] == [
        5,
        *greedy_tokens(checkpoint[1], [5], 2),
    ]


def test_several_prompts_give_their_own_texts_in_order(run, checkpoint, device, tmp_path):
    common = (checkpoint[0], "--device", device, "--temperature", 1, "--max-tokens", 6)
    first = run(*common, "--prompt", "5 6 7", "--seed", 1).out
    second = run(*common, "--prompt", "8", "--seed", 2).out
    seeds, both = ("--seed", 1, "--seed", 2), f"==> 1 <==\n{first}==> 2 <==\n{second}"
    assert run(*common, "--prompt", "5 6 7", "--prompt", "8", *seeds).out == both
    (tmp_path / "a.txt").write_text("5 6 7\n\n8\n", "utf-8-sig")  # with a byte order mark
    assert run(*common, "--prompts", tmp_path / "a.txt", *seeds, "--pages", 1).out == both

    lines = '{"prompt": "5 6 7", "seed": 1}\n{"prompt": "8", "max_tokens": 2}\n'
    (tmp_path / "a.jsonl").write_text(lines)
    printed = run(*common, "--prompts", tmp_path / "a.jsonl", "--seed", 2, "--json").out
    assert [*map(json.loads, printed.splitlines())] == [
        {"text": first.strip(), "tokens": 6, "finish_reason": "length"},
        {"text": " ".join(second.split()[:3]), "tokens": 2, "finish_reason": "length"},
    ]


def test_a_chat_prints_the_answer_to_the_templates_prompt(run, checkpoint):
    expected = greedy_tokens(checkpoint[1], [1, 5, 6, 2], 8)
    assert printed_tokens(run, checkpoint[0], [5, 6], "--chat") == expected


def test_quantised_text_is_that_of_the_rounded_weights(run, checkpoint):
    rounded = random_model("qwen3")
    for weight in rounded.parameters():
        if weight.ndim == 2:
            weight.copy_(rowfold.quantize(weight, "int4").dequantize())
    found = printed_tokens(run, checkpoint[0], PROMPT, "--quantize", "int4")[len(PROMPT) :]
    assert found == greedy_tokens(rounded, PROMPT, 8) != greedy_tokens(checkpoint[1], PROMPT, 8)


@pytest.fixture
def folder(checkpoint, tmp_path):
    """A copy of the checkpoint, to alter."""
    return shutil.copytree(checkpoint[0], tmp_path / "copy")


def amend(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def printed_tokens(run, folder, prompt, *more):
    options = ("--max-tokens", 8, "--device", "cpu", *more)
    return [*map(int, run(folder, "--prompt", " ".join(map(str, prompt)), *options).out.split())]


def test_it_stops_at_an_end_token(run, checkpoint, folder):
    tokens = greedy_tokens(checkpoint[1], [5], 8)
    amend(folder / "generation_config.json", eos_token_id=[1, tokens[-1]])
    assert printed_tokens(run, folder, [5]) == [5, *tokens[: tokens.index(tokens[-1])]]


def test_logits_that_are_not_numbers_end_only_their_request(run, folder, capsys):
    model = random_model("llama3")
    model.model.embed_tokens.weight[9] = torch.nan
    model.save_pretrained(folder)
    options = ("--max-tokens", 3, "--device", "cpu", "--json")
    with pytest.raises(SystemExit, match="logits that are not numbers"):
        run(folder, "--prompt", "9", "--prompt", "5", *options)
    results = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(each["tokens"], each["finish_reason"]) for each in results] == [
        (0, "nan"),
        (3, "length"),
    ]


@pytest.mark.parametrize("setting", ["padding", "truncation"])
def test_padding_or_truncation_saved_in_the_tokenizer_is_off(run, checkpoint, folder, setting):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(length=64) if setting == "padding" else tokenizer.enable_truncation(2)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert printed_tokens(run, folder, PROMPT) == PROMPT + greedy_tokens(checkpoint[1], PROMPT, 8)


def test_the_tokenizers_first_token_is_added(run, checkpoint, folder):
    from tokenizers import Tokenizer, processors

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing("1 $A", special_tokens=[("1", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    assert printed_tokens(run, folder, [5]) == [1, 5, *greedy_tokens(checkpoint[1], [1, 5], 8)]


def assert_loads_as(folder, expected):
    ours, _ = generate.load(str(folder), torch.float32)
    tokens, positions, logits = some_logits(ours, torch.float32)
    torch.testing.assert_close(logits, expected(tokens).logits[0, positions], atol=1e-4, rtol=0)
    return ours


def test_rope_scaling_applies_beside_rope_parameters(folder):
    amend(folder / "config.json", rope_scaling={"rope_type": "linear", "factor": 4.0})
    assert "rope_parameters" in (folder / "config.json").read_text()
    scaled = random_model("qwen3")
    scaled.model.rotary_emb.inv_freq /= 4
    assert_loads_as(folder, scaled)


def test_a_stored_head_is_used_though_the_config_ties_it(tmp_path):
    untied = random_model("llama3")
    untied.save_pretrained(tmp_path)
    amend(tmp_path / "config.json", tie_word_embeddings=True)
    assert_loads_as(tmp_path, untied)


@pytest.mark.parametrize(("stored", "named"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_weights_keep_their_type_whatever_the_config_names(tmp_path, stored, named):
    model = random_model("qwen3")
    for weight in model.parameters():
        weight.data = weight.to(getattr(torch, stored))
    model.save_pretrained(tmp_path)
    amend(tmp_path / "config.json", dtype=named)
    ours = assert_loads_as(tmp_path, model.float())
    assert ours.head is ours.embedding
    assert ours.head.weight.dtype == getattr(torch, stored)


def test_a_missing_weight_is_refused_by_name(folder):
    amend(folder / "config.json", tie_word_embeddings=False)
    with pytest.raises(ValueError, match=r"it has no weight lm_head\.weight"):
        generate.load(str(folder), torch.float32)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "gpt2"}, "model_type must be llama or "),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type must be default or "),
        ({"quantization_config": {"bits": 4}}, "quantization_config must be None"),
        ({}, "model.safetensors"),
    ],
)
def test_a_model_that_it_cannot_run_is_refused_by_name(
    run, checkpoint, tmp_path, capsys, change, words
):
    shutil.copy(checkpoint[0] / "tokenizer.json", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | change))
    with pytest.raises(SystemExit):
        run(tmp_path, "--prompt", "5")
    message = capsys.readouterr().err
    assert f"cannot run {tmp_path}" in message
    assert words in message


@pytest.fixture
def refusal(run, checkpoint, tmp_path, capsys):
    """Its folder has no weights, so a refusal that names something else came before the loading."""
    shutil.copy(checkpoint[0] / "tokenizer.json", tmp_path)

    def refusal(*options):
        with pytest.raises(SystemExit):
            run(tmp_path, *options)
        return capsys.readouterr().err

    return refusal


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--prompt", ""), "request 2: prompt must have at least one token"),
        (("--max-tokens", 0), "max_tokens must"),
        (("--top-p", -1), "top_p must"),
        (("--repetition-penalty", 0), "repetition_penalty must"),
        (("--seed", 1, "--seed", 2), "--seed must"),
        (("--batch", 0), "batch must"),
        (("--pages", 8), "request 1: a prompt of 1 tokens and 128 more need 9 pages"),
        (("--chat",), "chat_template"),
    ],
)
def test_a_bad_option_is_named(refusal, options, words):
    assert words in refusal("--prompt", "5", *options)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\n", "must have a prompt, got none"),
        ('{"prompt": "5"}\n5 6', "request 2: Extra data"),
        ('["5"]', 'an object with a string as its "prompt"'),
        ('{"prompt": "5", "heat": 1}', "presence_penalty, got heat"),
        ('{"prompt": "5", "top_p": null}', "top_p must be a number"),
        ('{"prompt": "5", "seed": 1.5}', "seed must"),
    ],
)
def test_a_bad_file_of_prompts_is_named(refusal, tmp_path, text, words):
    (tmp_path / "prompts.jsonl").write_text(text)
    assert words in refusal("--prompts", tmp_path / "prompts.jsonl")
