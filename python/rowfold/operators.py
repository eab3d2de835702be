"""The PyTorch operators of an exported module. Import this before `torch.export.load`."""

from ._frameworks import torch, torch_operators  # noqa: F401 (they define the operators)

__all__: list[str] = []
