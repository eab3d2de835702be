"""Top-k of a real model's logits, from the command and from PyTorch, against a stable sort.

Make the file with `python -m bench.logits FILE.npy`, and name it in ROWFOLD_TEST_LOGITS.
"""

import os
import subprocess

import numpy as np
import pytest
import torch

import rowfold

PATH = os.environ.get("ROWFOLD_TEST_LOGITS")
pytestmark = pytest.mark.skipif(not PATH, reason="ROWFOLD_TEST_LOGITS is not set")
K = 50


def assert_sorted_bits(logits, values, indices):
    expected = logits.cpu().sort(descending=True, stable=True)
    assert torch.equal(indices.cpu(), expected.indices[:, :K])
    assert torch.equal(
        values.cpu().view(torch.uint8), expected.values[:, :K].contiguous().view(torch.uint8)
    )


def test_from_the_command(command, device, tmp_path):
    values, indices = tmp_path / "values.npy", tmp_path / "indices.npy"
    options = ["-k", str(K), "--device", device, "--values", values, "--indices", indices]
    subprocess.run([command, "topk", PATH, *options], check=True)
    assert_sorted_bits(*(torch.from_numpy(np.load(path)) for path in (PATH, values, indices)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_from_pytorch(device, dtype):
    logits = torch.from_numpy(np.load(PATH)).to(device, dtype)
    assert_sorted_bits(logits, *rowfold.topk(logits, K))


def test_inside_a_graph(gpu):
    logits = torch.from_numpy(np.load(PATH))
    staged, graph = torch.zeros_like(logits, device=gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = rowfold.topk(staged, K)
    staged.copy_(logits)
    graph.replay()
    assert_sorted_bits(logits, *found)
