/* Finding a segment's input and writing its results, for host and device.
 *
 * `size` is the element's and `plain` is topk_is_plain. Both are passed apart from the problem so
 * that a kernel can make them constants. */
#pragma once

#include "engines/select/params.h"

typedef struct topk_segment {
    int64_t row, start;
    rfi_line x, mask;
    uint32_t length;
    uint32_t wanted; /* This is k, or less: it is at most row_k and the length. */
} topk_segment;

/* Bad index data sets `fault`, and nothing is wanted. */
RFI_INLINE topk_segment topk_open_segment(int32_t size, bool plain, const topk_problem *problem,
                                          int64_t row, rfi_fault *fault) {
    topk_segment segment = {row,
                            0,
                            rfi_plain_line(size, &problem->x, row),
                            {NULL, 0, 0},
                            (uint32_t)problem->segments.row_length,
                            problem->most_wanted};
    if (plain)
        return segment;

    rfi_window window = rfi_find_window(true, &problem->segments, row, fault);
    segment.start = window.start;
    segment.length = (uint32_t)window.length;
    segment.wanted = segment.length < segment.wanted ? segment.length : segment.wanted;
    if (problem->row_k.size) {
        int64_t row_k = rfi_row_index(&problem->segments.rows, &problem->row_k, row);
        if (row_k < 0)
            rfi_set_fault(fault, SELECT_FAULT_ROW_K, row, row_k);
        segment.wanted = (uint32_t)rfi_clamp(row_k, 0, segment.wanted);
    }
    segment.x = rfi_line_of(&problem->segments.rows, &problem->x, row, window.start);
    segment.mask = rfi_line_of(&problem->segments.rows, &problem->mask, row, window.start);
    return segment;
}

typedef struct topk_output {
    rfi_line values, indices, x, ids;
} topk_output;

RFI_INLINE topk_output topk_open_output(int32_t size, bool plain, const topk_problem *problem,
                                        const topk_segment *segment) {
    int64_t row = segment->row;
    topk_output output = {rfi_plain_line(size, &problem->values, row),
                          rfi_plain_line(problem->indices.size, &problem->indices, row),
                          segment->x,
                          {NULL, 0, 0}};
    if (plain)
        return output;
    output.values = rfi_line_of(&problem->segments.rows, &problem->values, row, 0);
    output.indices = rfi_line_of(&problem->segments.rows, &problem->indices, row, 0);
    output.ids = rfi_line_of(&problem->segments.rows, &problem->ids, row, segment->start);
    return output;
}

RFI_INLINE void topk_write_slot(int32_t size, const topk_output *output, int64_t slot,
                                uint64_t bits, int64_t index) {
    rfi_store_bits(size, rfi_at(output->values, slot), bits);
    rfi_store_index(output->indices.size, rfi_at(output->indices, slot), index);
}

RFI_INLINE uint64_t topk_bits_at(int32_t size, const topk_output *output, uint32_t position) {
    return rfi_load_bits(size, rfi_at(output->x, position));
}

RFI_INLINE int64_t topk_index_at(const topk_output *output, uint32_t position) {
    if (!output->ids.size)
        return position;
    return rfi_index_at(output->ids, position);
}

/* Pads slots `first`, `first + stride`, ... below `end`. */
RFI_INLINE void topk_write_padding(int32_t size, const topk_problem *problem,
                                   const topk_output *output, int64_t first, int64_t end,
                                   int64_t stride) {
    RFI_ROLLED
    for (int64_t slot = first; slot < end; slot += stride)
        topk_write_slot(size, output, slot, problem->padding, -1);
}
