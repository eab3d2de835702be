/* Staging a row's vectors in shared memory, and the best of a lane's among them.
 *
 * A warp takes the vectors in turns of 32, one for each lane. What lies beyond the row's ends is
 * staged as the worst value that there is. */
#pragma once

#include "cuda/device/cp_async.cuh"
#include "cuda/device/kernel.cuh"
#include "engines/select/gpu/compare.cuh"
#include "engines/select/params.h"

/* Among the smallest, NaN is worse than the padding. */
RFI_INLINE uint64_t worst_bits(rfi_type type, const topk_problem *problem) {
    return rfi_is_float(type) && problem->flip ? rfi_all_bits(type) : problem->padding;
}

typedef struct turns {
    vector *shared;         /* The first turn lies here. */
    uint32_t shared_stride; /* The strides count the vectors from one turn to the next. */
    uint32_t first, stride; /* These count the row's vectors. */
    uint32_t count;
} turns;

/* Fills the part of a turn that is not whole vectors of the row. */
RFI_INLINE void patch_turn(int32_t size, const span *row, turns mine, uint32_t turn,
                           uint64_t worst) {
    uint32_t per = per_vector(size), first = (mine.first + turn * mine.stride) * per;
    vector *shared = mine.shared + turn * mine.shared_stride;
    pack filled = filled_pack(size, worst);
    if (!is_solid(size, row, first + lane_index() * per, per))
        store_pack(size, per, (char *)(shared + lane_index()), &filled);
    if (row->begin > 0 || row->end % per > 0) {
        __syncwarp();
        load_edges(size, row, first, WARP_SIZE * per, (char *)shared);
    }
}

/* A whole warp calls this for a contiguous row. Each lane can then read its own vectors. It waits
 * for the previous kernel itself, once the addresses are ready. */
RFI_INLINE void stage_turns(int32_t size, const span *row, turns mine, uint64_t worst) {
    uint32_t begin = row->begin > 0, end = max(row->end / per_vector(size), begin);
    const vector *from = (const vector *)pinned(
        (char *)row->origin + (uint64_t)(mine.first + lane_index()) * VECTOR_BYTES);
    uint32_t to = pinned_word(shared_address(mine.shared + lane_index()));
    uint32_t at = pinned_word(mine.first + lane_index() - begin), whole = pinned_word(end - begin);
    /* The prefetch also keeps the assembler from moving the wait above the addresses. */
    if (at < whole && is_small_launch())
        prefetch_line((const char *)from);
    wait_for_previous_kernel();
#pragma unroll 8
    for (uint32_t turn = 0; turn < mine.count; turn++)
        cp_async_if(at + turn * mine.stride < whole, to + turn * mine.shared_stride * VECTOR_BYTES,
                    from + turn * mine.stride);
    cp_async_commit();
    if (mine.first < begin)
        patch_turn(size, row, mine, 0, worst);
    uint32_t turn = mine.count;
    if (mine.first + (turn - 1) * mine.stride + WARP_SIZE > end) {
        RFI_ROLLED
        do
            patch_turn(size, row, mine, --turn, worst);
        while (turn > 0 && mine.first + (turn - 1) * mine.stride + WARP_SIZE > end);
    }
    cp_async_wait(0);
}

RFI_INLINE bool has_float_max(rfi_type type) {
    return type == RFI_FLOAT32 || (has_float_compare(type) && RFI_ARCH >= 80);
}

#define PICK_PAIR(pick) asm(pick " %0, %0, %1;" : "+r"(a) : "r"(b))

/* These ignore NaN, which can only lower the bound. */
RFI_INLINE uint32_t better_floats(rfi_type type, bool smallest, uint32_t a, uint32_t b) {
    if (type == RFI_FLOAT32)
        return __float_as_uint(smallest ? fminf(__uint_as_float(a), __uint_as_float(b))
                                        : fmaxf(__uint_as_float(a), __uint_as_float(b)));
#if RFI_ARCH >= 80
    if (type == RFI_FLOAT16 && smallest)
        PICK_PAIR("min.f16x2");
    else if (type == RFI_FLOAT16)
        PICK_PAIR("max.f16x2");
    else if (smallest)
        PICK_PAIR("min.bf16x2");
    else
        PICK_PAIR("max.bf16x2");
#endif
    return a;
}

enum { MOST_GROUPS = 32 };

/* A lane deals its elements to `groups` groups, a `batch` of turns at a time. Both are constants,
 * and a batch has at least an element for each group. */
typedef struct dealing {
    int32_t groups, batch;
} dealing;

RFI_INLINE vector lane_vector_at(turns mine, uint32_t turn) {
    return mine.shared[turn * mine.shared_stride + lane_index()];
}

RFI_INLINE void fold_keys(rfi_type type, uint64_t flip, turns mine, dealing deal,
                          uint64_t *maxima) {
    const int32_t size = rfi_size_of(type), per = per_vector(size);
    RFI_ROLLED
    for (uint32_t first = 0; first < mine.count; first += deal.batch) {
#pragma unroll
        for (int32_t v = 0; v < deal.batch && first + v < mine.count; v++) {
            vector elements = lane_vector_at(mine, first + v);
#pragma unroll
            for (int32_t i = 0; i < per; i++) {
                uint64_t *group = &maxima[(v * per + i) % deal.groups];
                *group = greater_key(size == 8, *group,
                                     quick_key(type, vector_element(size, &elements, i), flip));
            }
        }
    }
}

/* Folds up to a batch of turns. Each word holds one group's best float, or two. */
RFI_INLINE void fold_batch(rfi_type type, bool smallest, turns mine, uint32_t first, uint32_t left,
                           int32_t batch, int32_t count, uint32_t *words) {
#pragma unroll
    for (int32_t v = 0; v < batch && v < left; v++) {
        vector floats = lane_vector_at(mine, first + v);
#pragma unroll
        for (int32_t w = 0; w < 4; w++) {
            uint32_t *group = &words[(4 * v + w) % count];
            *group = better_floats(type, smallest, *group, floats.words[w]);
        }
    }
}

RFI_INLINE void fold_floats(rfi_type type, bool smallest, turns mine, int32_t batch, int32_t count,
                            uint32_t *words) {
    uint32_t first = 0;
    RFI_ROLLED
    for (; first + batch <= mine.count; first += batch)
        fold_batch(type, smallest, mine, first, batch, batch, count, words);
    fold_batch(type, smallest, mine, first, mine.count - first, batch - 1, count, words);
}

/* Gives the greatest key in each of this lane's groups. `maxima` must start as zeros. */
RFI_INLINE void fold_groups(rfi_type type, const topk_problem *problem, turns mine, dealing deal,
                            uint64_t *maxima) {
    if (!has_float_max(type))
        return fold_keys(type, problem->flip, mine, deal, maxima);
    const int32_t size = rfi_size_of(type), count = max(deal.groups * size / 4, 1);
    uint32_t words[MOST_GROUPS];
#pragma unroll
    for (int32_t i = 0; i < count; i++)
        words[i] = filled_pack(size, worst_bits(type, problem)).words[0];
    if (problem->flip)
        fold_floats(type, true, mine, deal.batch, count, words);
    else
        fold_floats(type, false, mine, deal.batch, count, words);
#pragma unroll
    for (int32_t i = 0; i < count * 4 / size; i++) {
        uint64_t key = quick_key(type, element_in_words(size, words, i), problem->flip);
        maxima[i % deal.groups] = greater_key(false, maxima[i % deal.groups], key);
    }
}

/* Returns a key that `wanted` lanes reach, up to 16, by striking out the greatest one by one. To
 * save branches, an odd number above 1 counts as the next. It is 0 if they have too few distinct
 * keys. */
RFI_INLINE uint64_t reached_by_lanes(bool wide, uint64_t mine, uint32_t wanted) {
    uint64_t greatest = warp_fold_key(wide, RFI_OP_MAX, mine);
#pragma unroll
    for (uint32_t taken = 1; taken < WARP_SIZE / 2 && ((taken > 2 && taken % 2) || taken < wanted);
         taken++) {
        mine = reaches(wide, mine, greatest) ? 0 : mine;
        greatest = warp_fold_key(wide, RFI_OP_MAX, mine);
    }
    return greatest;
}

/* Tells whether a float compare finds what reaches this bound, and leaves out the worst value. */
RFI_INLINE bool is_float_bound(rfi_type type, uint64_t bound, uint64_t flip) {
    return can_compare_floats(type, bound, flip) && can_compare_floats(type, bound - 1, flip);
}
