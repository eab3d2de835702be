"""PyTorch has no bit count, so its peer adds up bits in ever wider fields of an int32."""

import torch


def counts_of_union(bitmaps: torch.Tensor) -> torch.Tensor:
    union, *others = bitmaps.unbind()
    for row in others:
        union = union | row
    pairs = union - ((union >> 1) & 0x55555555)
    nibbles = (pairs & 0x33333333) + ((pairs >> 2) & 0x33333333)
    octets = (nibbles + (nibbles >> 4)) & 0x0F0F0F0F
    return ((octets * 0x01010101) >> 24).float()
