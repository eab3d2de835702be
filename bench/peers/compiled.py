"""A PyTorch peer's compiled form."""

from dataclasses import replace

import torch

from bench.workload import Call


def compiled(eager: Call) -> Call:
    """Compile for one shape, at the first call. What cannot be compiled whole is an error."""
    torch.compiler.reset()  # or the shapes of all rows would count towards one limit of recompiles
    return replace(eager, run=torch.compile(eager.run, fullgraph=True, dynamic=False))
