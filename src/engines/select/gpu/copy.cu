/* When k is at least the length and the order is by index or any, every element is a result. So
 * this kernel only copies, numbers and pads the rows. A group of threads takes a piece of a row,
 * and loads all of it before storing any. */
#include "engines/select/gpu/results.cuh"

RFI_INLINE void copy_piece(int32_t size, bool plain, const topk_problem *problem,
                           const topk_segment *segment, int64_t first, uint32_t lanes) {
    topk_output output = topk_open_output(size, plain, problem, segment);
    uint32_t left = rfi_clamp(segment->length - first, 0, INT32_MAX);
    uint32_t room = rfi_clamp(problem->k - first, 0, INT32_MAX);
    uint64_t bits[TOPK_COPY_SLOTS];
#pragma unroll
    for (uint32_t i = 0; i < TOPK_COPY_SLOTS; i++)
        bits[i] =
            i * lanes < left ? topk_bits_at(size, &output, first + i * lanes) : problem->padding;
#pragma unroll
    for (uint32_t i = 0; i < TOPK_COPY_SLOTS; i++)
        if (i * lanes < room)
            topk_write_slot(size, &output, first + i * lanes, bits[i],
                            i * lanes < left ? topk_index_at(&output, first + i * lanes) : -1);
}

/* This follows a sort of whole rows, which knows nothing of row_k or of a k above the length. */
RFI_INLINE void pad_piece(int32_t size, bool plain, const topk_problem *problem,
                          const topk_segment *segment, int64_t first, uint32_t lanes) {
    topk_output output = topk_open_output(size, plain, problem, segment);
    int64_t end = rfi_min(first + TOPK_COPY_SLOTS * lanes, problem->k);
    for (int64_t slot = first; slot < end; slot += lanes)
        if (slot >= segment->wanted)
            topk_write_slot(size, &output, slot, problem->padding, -1);
}

#include "constants.h"

KERNEL(TOPK_COPY_THREADS, 4)
topk_copy(PARAMETER topk_problem problem, PARAMETER topk_copy_settings settings,
          PARAMETER rfi_context context) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    uint32_t lanes = 1u << settings.lane_bits, lane = threadIdx.x & (lanes - 1);
    uint32_t groups = blockDim.x >> settings.lane_bits;
    int64_t item = block_number() * groups + (threadIdx.x >> settings.lane_bits);
    int64_t row = item / settings.pieces, piece = item - row * settings.pieces;
    if (row >= problem.segments.rows.count)
        return;
    topk_segment segment =
        open_segment(SPEC_SIZE, SPEC_PLAIN, &problem, &context, row, piece == 0 && lane == 0);
    int64_t first = piece * lanes * TOPK_COPY_SLOTS + lane;
    if (settings.only_pads)
        pad_piece(SPEC_SIZE, SPEC_PLAIN, &problem, &segment, first, lanes);
    else
        copy_piece(SPEC_SIZE, SPEC_PLAIN, &problem, &segment, first, lanes);
}
