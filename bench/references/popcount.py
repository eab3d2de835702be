"""The bit counts of ORed bitmaps, from a table of each byte's."""

import torch


def counts_of_union(bitmaps: torch.Tensor) -> torch.Tensor:
    union = bitmaps[0].clone()
    for row in bitmaps[1:]:
        union |= row
    table = union.new_tensor([byte.bit_count() for byte in range(256)], dtype=torch.float32)
    each_byte = union.view(torch.uint8).view(len(union), -1).unbind(1)
    return torch.stack([table[byte.int()] for byte in each_byte]).sum(0)
