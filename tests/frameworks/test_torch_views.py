"""Compiled writes into tensors that share a storage, or do not start one."""

import pytest
import torch

import rowfold


def write(k_cache, v_cache):
    k = torch.ones_like(k_cache[:1, None])
    rowfold.kv_cache_write(k, -k, k_cache[None, :, None], v_cache[None, :, None], 1)


def write_two_layers(*caches):
    write(*caches[:2])
    write(*caches[2:])


def keep_old_rows(x):
    old = x.clone()
    rowfold.add(x[0], 1, out=x[1])
    return old * x


#: A step, and how its arguments are cut from a pool outside the compiled function.
CASES = {
    "layers of a pool": (write_two_layers, torch.unbind),
    "views within": (lambda pool: write(pool[1], pool[2]), lambda pool: [pool]),
    "detached": (lambda pool: write(pool.detach()[1], pool[2].detach()), lambda pool: [pool]),
    "another type": (
        lambda pool: write(pool.view(torch.half)[1], pool.view(torch.half)[2]),
        lambda pool: [pool],
    ),
    "old values kept": (keep_old_rows, lambda pool: [pool[1]]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_inductor_leaves_a_pool_as_an_eager_call_does(device, name, dynamic):
    step, cut = CASES[name]
    found, expected = (torch.arange(60.0, device=device).view(4, 3, 5) for _ in range(2))
    torch.compiler.reset()
    result = torch.compile(step, fullgraph=True, dynamic=dynamic)(*cut(found))
    torch.testing.assert_close((result, found), (step(*cut(expected)), expected), rtol=0, atol=0)
