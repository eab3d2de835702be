"""Loading what the compressed-tensors package itself writes."""

import pytest
import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

from rowfold import Quantized


@pytest.mark.parametrize("group_size", [32, 128, None])
@pytest.mark.parametrize(("bits", "symmetric"), [(4, True), (4, False), (8, True)])
def test_the_elements_are_those_that_the_package_decompresses(bits, symmetric, group_size):
    strategy = "group" if group_size else "channel"
    weights = QuantizationArgs(
        num_bits=bits, symmetric=symmetric, strategy=strategy, group_size=group_size
    )
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    generator, blocks = torch.Generator().manual_seed(0), (21, 256 // (group_size or 256))
    layer = {
        "weight": torch.randn(21, 256, generator=generator),
        "weight_scale": (2 + torch.rand(blocks, generator=generator)) / 2 ** (bits - 1),
    }
    if not symmetric:
        layer["weight_zero_point"] = torch.randint(-8, 8, blocks, generator=generator).char()
    stored = PackedQuantizationCompressor.compress(layer, scheme)
    expected = PackedQuantizationCompressor.decompress(stored, scheme)["weight"]
    loaded = Quantized.from_compressed_tensors(**stored, group_size=group_size)
    assert torch.equal(loaded.dequantize(), expected)
