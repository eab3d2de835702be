/* The steps that all top-k kernels have: finding their segments, and turning rank keys into
 * results. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "engines/select/gpu/filter.cuh"
#include "engines/select/segment.h"

/* A short kernel calls this before it waits, to take two delays off the critical path. */
RFI_INLINE void start_early(const topk_problem *problem, const void *settings,
                            uint32_t settings_bytes) {
    hurry_next_kernel();
    prefetch_parameter(problem, sizeof *problem);
    prefetch_parameter(settings, settings_bytes);
}

RFI_INLINE topk_segment open_segment(int32_t size, bool plain, const topk_problem *problem,
                                     const rfi_context *context, int64_t row, bool reports) {
    rfi_fault fault = {};
    topk_segment segment = topk_open_segment(size, plain, problem, row, &fault);
    if (fault.rule != RFI_FAULT_NONE && reports)
        report_fault(context, fault);
    return segment;
}

RFI_INLINE ranked_row rank_segment(rfi_type type, const topk_problem *problem,
                                   const topk_segment *segment) {
    return {span_of(rfi_size_of(type), segment->x.first, segment->x.step, segment->length),
            problem->flip, tie_rule_for(segment->length, problem->later_wins), segment->mask.first,
            segment->mask.step};
}

RFI_INLINE int64_t *queue_entry(const topk_problem *problem, const rfi_context *context, bool giant,
                                int64_t index) {
    int64_t *entries = (int64_t *)(context->workspace + TOPK_QUEUE_HEADER_BYTES);
    return &entries[giant ? problem->segments.rows.count - 1 - index : index];
}

RFI_INLINE uint64_t *queue_count(const rfi_context *context, bool giant) {
    return (uint64_t *)context->workspace + giant;
}

/* Only one thread calls this for each segment. */
RFI_INLINE void queue_segment(const topk_problem *problem, const topk_routing *routing,
                              const rfi_context *context, const topk_segment *segment) {
    bool giant = segment->length > routing->longest_medium;
    *queue_entry(problem, context, giant, atomicAdd(queue_count(context, giant), 1)) = segment->row;
}

typedef struct result {
    uint64_t key;
    uint32_t position;
} result;

/* Returns a rank key under which the earliest position is the best, for order="index". */
RFI_INLINE rank rank_by_position(bool wide, result found) {
    return (rank)~found.position << (wide ? 64 : 32) | found.key;
}

RFI_INLINE result result_by_position(bool wide, rank value) {
    result found = {wide ? (uint64_t)value : (uint32_t)value,
                    ~(uint32_t)(value >> (wide ? 64 : 32))};
    return found;
}

RFI_INLINE result result_by_value(bool wide, tie_rule ties, rank value) {
    result found = {key_of(wide, value), position_of(ties, value)};
    return found;
}

/* These two encode and decode the rank keys of a list that is, or is to be, in `order`. */
RFI_INLINE rank rank_in_order(bool wide, int32_t order, tie_rule ties, result found) {
    return order == TOPK_BY_INDEX ? rank_by_position(wide, found)
                                  : make_rank(wide, found.key, tie_at(ties, found.position));
}

RFI_INLINE result result_in_order(bool wide, int32_t order, tie_rule ties, rank value) {
    return order == TOPK_BY_INDEX ? result_by_position(wide, value)
                                  : result_by_value(wide, ties, value);
}

/* The value comes from the key, and from a second read only for zeros and NaNs. */
RFI_INLINE void write_result(rfi_type type, const topk_problem *problem, const topk_output *output,
                             uint32_t slot, result found) {
    uint64_t bits = rfi_key_bits(type, found.key, problem->flip);
    if (rfi_key_is_lossy(type, found.key, problem->flip))
        bits = topk_bits_at(rfi_size_of(type), output, found.position);
    topk_write_slot(rfi_size_of(type), output, slot, bits, topk_index_at(output, found.position));
}

RFI_INLINE uint32_t *stored_count(const topk_lists *lists, const rfi_context *context,
                                  int64_t row) {
    return (uint32_t *)(context->workspace + lists->counts_offset) + row;
}

RFI_INLINE rank_list stored_ranks(const topk_problem *problem, const topk_lists *lists,
                                  const rfi_context *context, int64_t row) {
    rank_list all = rank_list_in(context->workspace + lists->ranks_offset,
                                 problem->segments.rows.count * lists->row_capacity);
    return list_from(all, row * lists->row_capacity);
}

/* The sieve's window for a row is a list of two rank keys, the worst first. */
RFI_INLINE rank_list stored_window(const topk_sieve *sieve, const rfi_context *context,
                                   int64_t row) {
    return rank_list_in(context->workspace + sieve->windows_offset + row * TOPK_WINDOW_BYTES, 2);
}
