/* RoPE and the write to a KV cache, alone or together and after a norm, all become one problem:
 * preparing each token's heads for attention. Both the host and the device compile this header. */
#pragma once

#include "core/rows.h"
#include "engines/heads/faults.h"
#include "engines/norm/factor.h"

enum { HEADS_UNROTATED, HEADS_IN_HALVES, HEADS_INTERLEAVED };

/* A GPU kernel is specialised on every field. A tensor that no part has gets the type -1. A
 * bit-for-bit copy takes any type of its element size. */
typedef struct heads_spec {
    rfi_type type, weight, cache;
    int32_t rotation;
} heads_spec;

/* A float64 weight may lie beyond float32's range while its products do not. */
RFI_INLINE rfi_type heads_work_type(rfi_type type, rfi_type weight) {
    return rfi_work_type_of(weight == RFI_FLOAT64 ? weight : type);
}

/* A view is [tokens, heads, dim], with steps in bytes. For a cache the first dimension is a page's
 * rows. */
typedef struct heads_view {
    char *data; /* NULL if it is absent */
    int64_t token_step, head_step, step;
} heads_view;

RFI_INLINE rfi_line head_in(const heads_view *view, int32_t size, int64_t token, int64_t head) {
    rfi_line line = {view->data + token * view->token_step + head * view->head_step, view->step,
                     size};
    return line;
}

/* A part is one of q, k and v. */
typedef struct heads_part {
    heads_view in, out, cache;
    int64_t page_step;
    rfi_line weight;
    uint64_t cache_factor; /* in the working type */
    int64_t heads;
    int32_t dim, pairs;
    bool is_cached, copies; /* to the cache, bit for bit */
} heads_part;

/* Positions and slots are a tensor's entries, or a run that starts at `first` or at a tensor's one
 * entry. */
typedef struct token_numbers {
    rfi_line tensor;
    int64_t first;
    bool is_run;
} token_numbers;

RFI_INLINE int64_t first_or_entry(const token_numbers *numbers, int64_t token) {
    return numbers->tensor.size ? rfi_index_at(numbers->tensor, token) : numbers->first;
}

RFI_INLINE int64_t token_number(const token_numbers *numbers, int64_t token) {
    return (int64_t)((uint64_t)first_or_entry(numbers, token) +
                     (numbers->is_run ? (uint64_t)token : 0));
}

enum { HEADS_MOST_PARTS = 3 };

typedef struct heads_problem {
    heads_spec spec;
    rfi_norm_rule rule;
    int64_t tokens, heads; /* of all the parts, whose unused ones have none */
    heads_part parts[HEADS_MOST_PARTS];

    token_numbers positions;
    rfi_line inv_freq;
    rfi_type inv_freq_type;
    int32_t pairs;

    token_numbers slots;
    int64_t page_size, slot_count;
} heads_problem;

/* This returns the token's slot, or -1 to skip it. A run must fit whole, unless it is one skipped
 * token. */
RFI_INLINE int64_t find_slot(const heads_problem *problem, int64_t token, rfi_fault *fault) {
    const token_numbers *slots = &problem->slots;
    int64_t slot = first_or_entry(slots, token), span = slots->is_run ? problem->tokens : 1;
    if (slot >= 0 && slot <= problem->slot_count - span)
        return slot + (slots->is_run ? token : 0);
    if (slot != -1 || span > 1)
        rfi_set_fault(fault, slots->is_run ? HEADS_FAULT_SLOT_RUN : HEADS_FAULT_SLOTS,
                      slots->is_run ? 0 : token, slot);
    return -1;
}

RFI_INLINE rfi_line head_in_cache(const heads_problem *problem, const heads_part *part,
                                  int32_t size, int64_t slot, int64_t head) {
    int64_t page = (int64_t)((uint64_t)slot / (uint64_t)problem->page_size);
    rfi_line line = head_in(&part->cache, size, slot - page * problem->page_size, head);
    line.first += page * part->page_step;
    return line;
}

RFI_INLINE float inverse_frequency(const heads_problem *problem, int64_t pair) {
    if (problem->inv_freq_type == RFI_FLOAT32)
        return *(const float *)rfi_at(problem->inv_freq, pair);
    return rfi_to_float(problem->inv_freq_type,
                        rfi_load_bits(problem->inv_freq.size, rfi_at(problem->inv_freq, pair)));
}

RFI_INLINE void rotate_pair(rfi_type work, uint64_t cosine, uint64_t sine, uint64_t *first,
                            uint64_t *second) {
    uint64_t x = *first, y = *second;
    *first = rfi_multiply_add(work, x, cosine, rfi_negate(work, rfi_multiply(work, y, sine)));
    *second = rfi_multiply_add(work, y, cosine, rfi_multiply(work, x, sine));
}

enum { HEADS_MOST_THREADS = 256, HEADS_MOST_PER_TEAM = 2 };

typedef struct heads_settings {
    uint32_t lane_bits;                         /* a team is 2^lane_bits threads */
    uint32_t passes;                            /* in each, a lane takes two packs of a head */
    int64_t teams_before[HEADS_MOST_PARTS + 1]; /* each part, among those of a token */
} heads_settings;

/* This is the size of one lane's entries in the table of angles.cuh, with the gap after them. */
RFI_INLINE uint32_t lane_angle_bytes(rfi_type work, int32_t vector) {
    uint32_t bytes = (uint32_t)(vector * 2 * rfi_size_of(work));
    return bytes > 16 ? bytes + 16 : bytes;
}
