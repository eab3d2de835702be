/* These functions fix the order in which a row's keys are summed, so that its bits are the same in
 * any batch, in prefill and in decode.
 *
 * The keys are cut at fixed positions into parts, and those into tiles. Each part starts a softmax
 * of its own, and the parts are joined in a binary tree by their numbers. Keys that a row does not
 * see change nothing, so it does not matter which other rows share its tiles. A task may take any
 * branch of the tree. */
#pragma once

#include "ops/attention/cpu/softmax.h"
#include "ops/attention/params.h"

/* Shorter parts would let more threads share a short decode, but a prefill would join more often.
 */
enum { TILE_KEYS = 64, PART_KEYS = 256 };

static int64_t part_keys(const attention_problem *problem) {
    return rfi_round_up(rfi_or_else(problem->split_size, PART_KEYS), TILE_KEYS);
}

/* The branches that meet where this part begins are joined at this height in the tree. */
static int32_t height_before(int64_t part) {
    return __builtin_ctzll((uint64_t)part);
}

/* Returns where the tree divides parts [first, end), of which there are at least two. */
static int64_t middle_of(int64_t first, int64_t end) {
    int32_t height = 63 - __builtin_clzll((uint64_t)(first ^ (end - 1)));
    return (end - 1) >> height << height;
}

/* These rescale the sums of two branches to their common maximum. */
typedef struct rescaling {
    lanes earlier, later;
} rescaling;

RFI_INLINE lanes join_sums(rfi_type work, rescaling by, lanes earlier, lanes later) {
    return lanes_multiply_add(work, earlier, by.earlier, lanes_multiply(work, later, by.later));
}

/* Joins one vector of a later branch's softmax into an earlier one's. */
RFI_INLINE rescaling join_softmax(rfi_type work, online_softmax *earlier,
                                  const online_softmax *later, int32_t column) {
    lanes before = earlier->row_maxes[column], after = later->row_maxes[column];
    lanes row_max = earlier->row_maxes[column] = lanes_higher(work, before, after);
    rescaling by = {lanes_exp_to_one(work, lanes_subtract(work, before, row_max)),
                    lanes_exp_to_one(work, lanes_subtract(work, after, row_max))};
    earlier->totals[column] = join_sums(work, by, earlier->totals[column], later->totals[column]);
    return by;
}

/* A branch holds some rows' results over its keys. The accumulators are [width][features] for
 * narrow rows, and [features][width] for wide ones. */
typedef struct branch {
    online_softmax softmax;
    lanes accumulators[];
} branch;

typedef struct branch_shape {
    bool is_narrow;
    int32_t width, vectors; /* It has `width` rows, each of which would fill `vectors` vectors. */
} branch_shape;

static int64_t branch_bytes(branch_shape shape) {
    return (int64_t)sizeof(branch) + (int64_t)shape.width * shape.vectors * (int64_t)sizeof(lanes);
}

static void start_branch(rfi_type work, branch_shape shape, branch *fresh) {
    start_softmax(work, &fresh->softmax);
    memset(fresh->accumulators, 0, (size_t)branch_bytes(shape) - sizeof(branch));
}

RFI_INLINE void join_branches_as(rfi_type work, branch_shape shape, branch *earlier,
                                 const branch *later) {
    int32_t across = vectors_across(work, shape.width), size = rfi_size_of(work);
    lanes factors[2][WIDE_VECTORS] = {0};
    for (int32_t column = 0; column < across; column++) {
        rescaling by = join_softmax(work, &earlier->softmax, &later->softmax, column);
        factors[0][column] = by.earlier, factors[1][column] = by.later;
    }
    lanes *sums = earlier->accumulators;
    for (int32_t row = 0; shape.is_narrow && row < shape.width; row++) {
        rescaling by = {lanes_of_element(work, (const char *)factors[0] + row * size),
                        lanes_of_element(work, (const char *)factors[1] + row * size)};
        for (int32_t i = row * shape.vectors; i < (row + 1) * shape.vectors; i++)
            sums[i] = join_sums(work, by, sums[i], later->accumulators[i]);
    }
    for (int32_t column = 0; !shape.is_narrow && column < across; column++) {
        rescaling by = {factors[0][column], factors[1][column]};
        for (int32_t i = column; i < shape.width * shape.vectors; i += across)
            sums[i] = join_sums(work, by, sums[i], later->accumulators[i]);
    }
}

static void join_branches(rfi_type work, branch_shape shape, branch *earlier, const branch *later) {
    if (work == RFI_FLOAT32)
        join_branches_as(RFI_FLOAT32, shape, earlier, later);
    else
        join_branches_as(RFI_FLOAT64, shape, earlier, later);
}
