/* Writing a result, on the CPU. */
#pragma once

#include "engines/select/segment.h"

/* The value is read again from x, since a key has lost a zero's sign and a NaN's payload. */
RFI_INLINE void topk_write_position(int32_t size, const topk_output *output, int64_t slot,
                                    uint32_t position) {
    topk_write_slot(size, output, slot, topk_bits_at(size, output, position),
                    topk_index_at(output, position));
}
