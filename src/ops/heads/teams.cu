/* A few lanes take one head of q, k or v. In each turn a lane has two packs, which hold both
 * features of its pairs, so no lane needs another's and a head may be overwritten. The first turn,
 * usually the only one, stays in registers while the head's norm and the block's angles are worked
 * out. */
#include "cuda/device/kernel.h"
#include "ops/heads/angles.h"

/* All constants. */
typedef struct heads_form {
    heads_spec spec;
    rfi_type work;
    int32_t vector;
} heads_form;

typedef struct lane_job {
    const heads_part *part;
    int64_t token, head;
    rfi_line in, out;
    uint32_t lane, lanes;
    uint32_t dim; /* 0 for a team to spare */
} lane_job;

typedef struct lane_unit {
    uint32_t at[2];
    pack features[2], weights[2];
    bool turns;
} lane_unit;

RFI_INLINE lane_job find_job(heads_form form, const heads_problem *problem, uint32_t lane_bits) {
    lane_job job = {problem->parts, (block_number() * blockDim.x + threadIdx.x) >> lane_bits};
    job.head = take_digit(&job.token, problem->heads);
#pragma unroll
    for (int32_t i = 1; i < HEADS_MOST_PARTS; i++) {
        int64_t heads = problem->parts[i - 1].heads;
        if (job.part == &problem->parts[i - 1] && job.head >= heads)
            job.head -= heads, job.part++;
    }
    job.in = head_in(&job.part->in, rfi_size_of(form.spec.type), job.token, job.head);
    job.out = head_in(&job.part->out, rfi_size_of(form.spec.type), job.token, job.head);
    job.in.first = pinned(job.in.first), job.out.first = pinned(job.out.first);
    job.lanes = 1u << lane_bits, job.lane = threadIdx.x & (job.lanes - 1);
    job.dim = job.token < problem->tokens ? job.part->dim : 0;
    return job;
}

RFI_INLINE bool has_norm(heads_form form, const lane_job *job) {
    return form.spec.weight >= 0 && job->part->weight.size;
}

RFI_INLINE lane_unit load_unit(heads_form form, const lane_job *job, uint32_t turn) {
    uint32_t first = (turn * job->lanes + job->lane) * form.vector, pairs = job->part->pairs;
    lane_unit unit = {{2 * first, 2 * first + form.vector}};
    unit.turns = form.spec.rotation != HEADS_UNTURNED && first < pairs && job->dim;
    if (form.spec.rotation == HEADS_IN_HALVES && unit.turns)
        unit.at[0] = first, unit.at[1] = first + pairs;
    if (form.spec.rotation == HEADS_UNTURNED) /* then neighbours may have neighbouring packs */
        unit.at[0] = first + turn * job->lanes * form.vector,
        unit.at[1] = unit.at[0] + job->lanes * form.vector;
#pragma unroll
    for (int32_t i = 0; i < 2; i++) {
        bool exists = unit.at[i] < job->dim;
        unit.features[i] = load_reals_if(exists, form.spec.type, form.vector, job->in, unit.at[i]);
        unit.weights[i] = load_reals_if(exists & has_norm(form, job), form.spec.weight, form.vector,
                                        job->part->weight, unit.at[i]);
    }
    issue_loads();
    return unit;
}

RFI_INLINE uint64_t feature_of(heads_form form, const lane_unit *unit, int32_t index) {
    return real_in(form.spec.type, form.work, &unit->features[index / form.vector],
                   index % form.vector);
}

RFI_INLINE uint64_t add_squares(heads_form form, const lane_unit *unit, uint64_t sum) {
    uint64_t squares = 0;
#pragma unroll
    for (int32_t i = 0; i < 2 * form.vector; i++)
        squares = rfi_multiply_add(form.work, feature_of(form, unit, i), feature_of(form, unit, i),
                                   squares);
    return rfi_add(form.work, sum, squares);
}

/* By a warp. */
RFI_INLINE uint64_t find_norm_factor(heads_form form, const heads_problem *problem,
                                     const lane_job *job, const lane_unit *first, uint32_t turns) {
    uint64_t squares = add_squares(form, first, 0);
    RFI_ROLLED
    for (uint32_t turn = 1; turn < turns; turn++) {
        lane_unit unit = load_unit(form, job, turn);
        squares = add_squares(form, &unit, squares);
    }
    return rfi_norm_factor(form.work, problem->rule,
                           sum_over_lanes(form.work, squares, job->lanes));
}

/* Features that are neither normalised nor turned keep their bits. */
RFI_INLINE void transform_unit(heads_form form, const lane_job *job, angle_table angles,
                               uint64_t factor, lane_unit *unit) {
    if (!has_norm(form, job) && !unit->turns)
        return;
    int32_t vector = form.vector;
    uint64_t values[2 * MOST_REALS];
#pragma unroll
    for (int32_t i = 0; i < 2 * vector; i++) {
        values[i] = feature_of(form, unit, i);
        if (has_norm(form, job))
            values[i] = rfi_multiply(
                form.work, rfi_multiply(form.work, values[i], factor),
                real_in(form.spec.weight, form.work, &unit->weights[i / vector], i % vector));
    }
    bool in_halves = form.spec.rotation == HEADS_IN_HALVES;
    uint32_t line = (uint32_t)(job->token - angles.first_token) * vector;
    if (unit->turns)
#pragma unroll
        for (int32_t i = 0; i < vector; i++)
            turn_by_table(form.work, angles, line + i, job->lane, &values[in_halves ? i : 2 * i],
                          &values[in_halves ? vector + i : 2 * i + 1]);
    unit->features[0] = pack_reals(form.work, form.spec.type, vector, values);
    unit->features[1] = pack_reals(form.work, form.spec.type, vector, values + vector);
}

RFI_INLINE void write_to_cache(heads_form form, const heads_part *part, rfi_line cached,
                               uint32_t at, const pack *features) {
    heads_spec spec = form.spec;
    rfi_type work = spec.cache == RFI_FLOAT64 ? RFI_FLOAT64 : form.work;
    if (spec.cache == spec.type && part->copies) {
        store_pack(rfi_size_of(spec.type), form.vector, pack_in(spec.type, form.vector, cached, at),
                   features);
        return;
    }
    uint64_t values[MOST_REALS];
#pragma unroll
    for (int32_t i = 0; i < form.vector; i++)
        values[i] = rfi_multiply(work, real_in(spec.type, work, features, i), part->cache_factor);
    store_reals(work, spec.cache, form.vector, cached, at, values);
}

RFI_INLINE void store_unit(heads_form form, const lane_job *job, rfi_line cached,
                           const lane_unit *unit) {
    rfi_type type = form.spec.type;
#pragma unroll
    for (int32_t i = 0; i < 2; i++) {
        if (unit->at[i] < job->dim && job->part->out.data)
            store_pack(rfi_size_of(type), form.vector,
                       pack_in(type, form.vector, job->out, unit->at[i]), &unit->features[i]);
        if (unit->at[i] < job->dim && form.spec.cache >= 0 && cached.first)
            write_to_cache(form, job->part, cached, unit->at[i], &unit->features[i]);
    }
}

/* The head's place in the cache, which starts at NULL if it has none. */
RFI_INLINE rfi_line find_cached(heads_form form, const heads_problem *problem,
                                const rfi_context *context, const lane_job *job) {
    rfi_line none = {};
    if (form.spec.cache < 0 || !job->dim || !job->part->cache.step)
        return none;
    rfi_fault fault = {};
    int64_t slot = find_slot(problem, job->token, &fault);
    if (fault.rule != RFI_FAULT_NONE && job->head == 0 && job->lane == 0 &&
        fault.position == job->token)
        report_fault(context, fault);
    return slot < 0
               ? none
               : head_in_cache(problem, job->part, rfi_size_of(form.spec.cache), slot, job->head);
}

RFI_INLINE angle_table make_table(const heads_problem *problem, uint32_t lane_bits, char *entries) {
    uint32_t teams = blockDim.x >> lane_bits;
    angle_table table = {entries, block_number() * teams, 0, lane_bits};
    int64_t last = table.first_token + teams - 1;
    take_digit(&table.first_token, problem->heads);
    take_digit(&last, problem->heads);
    table.tokens = rfi_max(rfi_min(last + 1, problem->tokens) - table.first_token, 0);
    return table;
}

#include "constants.h"

KERNEL(HEADS_MOST_THREADS, 1)
prepare_heads(PARAMETER heads_problem problem, PARAMETER heads_settings settings,
              PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    const heads_form form = {{SPEC_TYPE, SPEC_WEIGHT, SPEC_CACHE, SPEC_ROTATION},
                             rfi_work_type_of(SPEC_TYPE),
                             SPEC_VECTOR};
    const bool has_angles = SPEC_ROTATION != HEADS_UNTURNED;
    lane_job job = find_job(form, &problem, settings.lane_bits);
    angle_table angles = make_table(&problem, settings.lane_bits, shared);
    wait_for_previous_kernel();
    let_next_kernel_start();

    lane_unit unit = load_unit(form, &job, 0);
    rfi_line cached = find_cached(form, &problem, &context, &job);
    if (has_angles)
        fill_angles(form.work, form.vector, &problem, angles, 0);
    uint64_t factor =
        SPEC_WEIGHT < 0 ? 0 : find_norm_factor(form, &problem, &job, &unit, settings.turns);
    RFI_ROLLED
    for (uint32_t turn = 1;; turn++) {
        if (has_angles)
            __syncthreads();
        transform_unit(form, &job, angles, factor, &unit);
        store_unit(form, &job, cached, &unit);
        if (turn == settings.turns)
            return;
        unit = load_unit(form, &job, turn);
        if (has_angles) {
            __syncthreads(); /* all have read the last turn's angles */
            fill_angles(form.work, form.vector, &problem, angles, turn);
        }
    }
}
