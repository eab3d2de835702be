/* A warp routes one token. It keeps a key for each expert in shared memory, and clears those of the
 * runs that take no part. The k-th best of its lanes' maxima is then a bound that few experts
 * reach, and each of those finds its rank by counting the better ones. */
#include "cuda/device/kernel.cuh"
#include "engines/select/gpu/rank.cuh"
#include "ops/experts/route_params.h"

typedef struct route_memory {
    uint64_t *candidates; /* Each is a key, and below it the expert inverted. */
    uint32_t *keys, *group_keys;
    uint16_t *chosen;
} route_memory;

RFI_INLINE route_memory memory_of_warp(route_spec spec) {
    extern __shared__ __align__(16) char shared[];
    const int32_t padded = rfi_round_up(spec.experts, WARP_SIZE);
    uint64_t *candidates = (uint64_t *)(shared + threadIdx.x / WARP_SIZE * route_warp_bytes(spec));
    uint32_t *keys = (uint32_t *)(candidates + padded);
    return {candidates, keys, keys + padded, (uint16_t *)(keys + padded + spec.groups)};
}

/* The lanes take the experts in turn. `expert` may lie past the last, in the final turn. */
#define FOR_OWN_EXPERTS(spec, expert)                                                              \
    _Pragma("unroll 16") for (int32_t turn = 0, expert = lane_index(); turn < (spec).experts;      \
                              turn += WARP_SIZE, expert += WARP_SIZE)

RFI_INLINE bool exists(route_spec spec, int32_t expert) {
    return spec.experts % WARP_SIZE == 0 || expert < spec.experts;
}

/* Past the end, this gives the last. */
RFI_INLINE float real_at(route_spec spec, rfi_type type, rfi_line line, int32_t expert) {
    expert = exists(spec, expert) ? expert : spec.experts - 1;
    return rfi_to_float(type, rfi_load_bits(rfi_size_of(type), rfi_at(line, expert)));
}

RFI_INLINE uint32_t key_of_real(float value) {
    return quick_key(RFI_FLOAT32, rfi_float_bits(value), 0);
}

/* Only the first `terms` lanes have a term, and only they are sure to get the sum. */
RFI_INLINE float sum_of_lanes(int32_t terms, float mine) {
#pragma unroll
    for (int32_t distance = 1; distance < min(terms, WARP_SIZE); distance *= 2)
        mine += __shfl_xor_sync(ALL_LANES, mine, distance);
    return mine;
}

RFI_INLINE row_softmax summarise(route_spec spec, rfi_line logits) {
    float best = real_at(spec, spec.type, logits, lane_index()), sum = 0;
    FOR_OWN_EXPERTS(spec, expert)
    best = fmaxf(best, real_at(spec, spec.type, logits, expert));
    best = value_of_key(warp_fold(RFI_OP_MAX, key_of_real(best)));
    FOR_OWN_EXPERTS(spec, expert)
    sum += exists(spec, expert) ? softmax_term(real_at(spec, spec.type, logits, expert), best) : 0;
    return {best, exact_inverse(sum_of_lanes(WARP_SIZE, sum))};
}

/* Returns false if the row has a NaN. */
RFI_INLINE bool make_keys(route_spec spec, rfi_line logits, rfi_line bias, row_softmax row,
                          uint32_t *keys) {
    bool has_nan = false;
    FOR_OWN_EXPERTS(spec, expert) {
        float logit = real_at(spec, spec.type, logits, expert), value = logit;
        if (spec.bias >= 0)
            value = score_of(spec.score, row, logit) + real_at(spec, spec.bias, bias, expert);
        has_nan |= logit != logit || value != value;
        keys[expert] = exists(spec, expert) ? key_of_real(value) : 0;
    }
    __syncwarp();
    return !__any_sync(ALL_LANES, has_nan);
}

/* Returns how many runs outrank this one. The earlier wins a tie. */
RFI_INLINE uint32_t place_of_group(route_spec spec, const uint32_t *keys, uint32_t group) {
    rank mine = make_rank(false, keys[group], ~group);
    uint32_t better = 0;
#pragma unroll 8
    for (uint32_t other = 0; other < spec.groups; other++)
        better = count_if_better(false, better, make_rank(false, keys[other], ~other), mine);
    return better;
}

/* A few neighbouring lanes take each run, and each of them a stretch of it. */
RFI_INLINE void drop_groups(route_spec spec, route_memory memory) {
    const int32_t size = spec.experts / spec.groups;
    const int32_t lanes = rfi_max(WARP_SIZE / rfi_power_of_two_above(spec.groups), 1);
    const int32_t stretch = rfi_divide_up(size, lanes), at_once = WARP_SIZE / lanes;
    int32_t first = lane_index() % lanes * stretch;
    int32_t count = size % lanes ? min(stretch, size - first) : stretch;
    for (int32_t turn = 0; turn < spec.groups; turn += at_once) {
        int32_t group = turn + lane_index() / lanes;
        const uint32_t *own = memory.keys + min(group, spec.groups - 1) * size + first;
        best_two best = {};
#pragma unroll 16
        for (int32_t i = 0; i < stretch; i++)
            best = with_key(best, i < count ? own[i] : 0);
#pragma unroll
        for (int32_t distance = 1; distance < lanes; distance *= 2) {
            uint32_t second = __shfl_xor_sync(ALL_LANES, best.second, distance);
            best = with_key(best, __shfl_xor_sync(ALL_LANES, best.first, distance));
            best.second = max(best.second, second);
        }
        if (first == 0 && group < spec.groups)
            memory.group_keys[group] = key_of_group(spec, best);
    }
    __syncwarp();
    for (int32_t turn = 0; turn < spec.groups; turn += at_once) {
        int32_t group = turn + lane_index() / lanes;
        bool is_dropped = group < spec.groups &&
                          place_of_group(spec, memory.group_keys, group) >= spec.top_groups;
#pragma unroll 16
        for (int32_t i = 0; i < stretch; i++)
            if (is_dropped && i < count)
                memory.keys[group * size + first + i] = 0;
    }
    __syncwarp();
}

/* Returns a key that at least k experts reach. */
RFI_INLINE uint32_t find_bound(route_spec spec, const uint32_t *keys) {
    uint32_t mine = 0;
    FOR_OWN_EXPERTS(spec, expert)
    mine = max(mine, keys[expert]);
    if (__popc(__ballot_sync(ALL_LANES, mine > 0)) < spec.k)
        return 1;
    uint32_t bound = warp_fold(RFI_OP_MAX, mine);
#pragma unroll 8
    for (int32_t round = 1; round < spec.k; round++) {
        uint32_t next = warp_fold(RFI_OP_MAX, mine < bound ? mine : 0);
        bound = next ? next : bound;
    }
    return bound;
}

RFI_INLINE uint32_t count_reaching(route_spec spec, const uint32_t *keys, uint32_t bound) {
    uint32_t count = 0;
    FOR_OWN_EXPERTS(spec, expert)
    count += keys[expert] >= bound;
    return count;
}

/* Once k experts have reached the bound, a later tie with it cannot win. An idle row of zeros would
 * otherwise have to compare every pair of its experts. */
RFI_INLINE void drop_late_ties(route_spec spec, uint32_t *keys, uint32_t bound) {
    int32_t reached = 0;
    FOR_OWN_EXPERTS(spec, expert) {
        if (reached >= spec.k && keys[expert] == bound)
            keys[expert] = 0;
        reached += __popc(__ballot_sync(ALL_LANES, keys[expert] >= bound));
    }
}

/* Lists the experts that reach the bound, and returns their number. */
RFI_INLINE uint32_t list_candidates(route_spec spec, route_memory memory, uint32_t bound) {
    uint32_t own = count_reaching(spec, memory.keys, bound), count = warp_fold(RFI_OP_SUM, own);
    if (RFI_RARELY(agreed(count > WARP_SIZE))) {
        drop_late_ties(spec, memory.keys, bound);
        own = count_reaching(spec, memory.keys, bound), count = warp_fold(RFI_OP_SUM, own);
    }
    uint64_t *slot = memory.candidates + warp_scan(own);
    FOR_OWN_EXPERTS(spec, expert)
    if (memory.keys[expert] >= bound)
        *slot++ = make_rank(false, memory.keys[expert], ~expert);
    __syncwarp();
    return count;
}

RFI_INLINE void choose_experts(route_spec spec, route_memory memory) {
    if (spec.groups > 1)
        drop_groups(spec, memory);
    uint32_t count = list_candidates(spec, memory, find_bound(spec, memory.keys));
    RFI_ROLLED
    for (uint32_t candidate = lane_index(); candidate < count; candidate += WARP_SIZE) {
        rank mine = memory.candidates[candidate];
        uint32_t place = count_better(false, {memory.candidates}, 0, count, mine);
        if (place < spec.k)
            memory.chosen[place] = ~tie_of(mine);
    }
    __syncwarp();
}

/* Without `chosen`, the row has a NaN. A lane's score is found again only if it has several. */
RFI_INLINE void write_choices(route_spec spec, const route_problem *problem, rfi_line logits,
                              row_softmax row, const uint16_t *chosen, rfi_line weights,
                              rfi_line experts) {
    float sum = 0, score = 0;
    RFI_ROLLED
    for (int32_t slot = lane_index(); chosen && slot < spec.k; slot += WARP_SIZE) {
        score = score_of(spec.score, row, real_at(spec, spec.type, logits, chosen[slot]));
        sum += score;
    }
    sum = sum_of_lanes(spec.k, sum);
    RFI_ROLLED
    for (int32_t slot = lane_index(); slot < spec.k; slot += WARP_SIZE) {
        if (spec.k > WARP_SIZE && chosen)
            score = score_of(spec.score, row, real_at(spec, spec.type, logits, chosen[slot]));
        write_choice(weights, experts, slot, weight_of_score(problem, score, sum),
                     chosen ? chosen[slot] : -1);
    }
}

#include "constants.h"

KERNEL(ROUTE_MOST_THREADS, RFI_ARCH == 90 && SPEC_EXPERTS <= 256 ? 12 : 8)
route_warps(PARAMETER route_problem problem, int64_t warps, PARAMETER rfi_context context) {
    const route_spec spec = {SPEC_TYPE,   SPEC_BIAS,       SPEC_SCORE, SPEC_EXPERTS,
                             SPEC_GROUPS, SPEC_TOP_GROUPS, SPEC_K};
    int64_t row = block_number() * warps + warp_index();
    const rfi_rows one_dimension = {}, *rows = SPEC_PLAIN ? &one_dimension : &problem.rows;
    rfi_line logits = rfi_line_of(rows, &problem.logits, row, 0), bias = problem.bias;
    rfi_line weights = rfi_line_of(rows, &problem.weights, row, 0),
             experts = rfi_line_of(rows, &problem.experts, row, 0);
    if (SPEC_PLAIN)
        logits.step = rfi_size_of(spec.type), bias.step = rfi_size_of(rfi_max(spec.bias, 0));
    route_memory memory = memory_of_warp(spec);
    hurry_next_kernel();
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= problem.rows.count)
        return;

    row_softmax softmax = spec.score == ROUTE_SOFTMAX ? summarise(spec, logits) : row_softmax{};
    bool is_routed = make_keys(spec, logits, bias, softmax, memory.keys);
    if (is_routed)
        choose_experts(spec, memory);
    write_choices(spec, &problem, logits, softmax, is_routed ? memory.chosen : NULL, weights,
                  experts);
}
