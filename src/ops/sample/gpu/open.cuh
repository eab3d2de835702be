/* How a block reads its row's settings, and chooses its first step by them. */
#pragma once

#include "ops/sample/gpu/edits.cuh"

RFI_INLINE const sample_job *job_of(const sample_block *self) {
    return (const sample_job *)self->problem;
}

/* The first warp calls this, and a lane reads each setting. Returns whether all are allowed. */
RFI_INLINE bool read_rule(const sample_block *self, int64_t row) {
    const sample_problem *problem = self->problem;
    int32_t setting = lane_index() % SAMPLE_REALS;
    float mine = read_real(problem, setting, row), reals[SAMPLE_REALS];
    int64_t top_k = read_top_k(problem, row);
    uint32_t refused = __ballot_sync(ALL_LANES, !is_allowed(setting, mine));
    if (lane_index() + 1 == __ffs(refused) && is_leader(&self->group))
        report_fault(self->context, setting_fault(setting, row, mine));
#pragma unroll
    for (int32_t i = 0; i < SAMPLE_REALS; i++)
        reals[i] = __shfl_sync(ALL_LANES, mine, i);
    if (lane_index() == 0)
        self->state->rule = make_rule(reals, top_k, problem->length);
    return !refused;
}

/* The second warp does the same for the job's own settings, and finds the seed's `uniform`. */
RFI_INLINE bool read_job(const sample_block *self, int64_t row, float *uniform) {
    const sample_job *job = job_of(self);
    uint64_t mine =
        read_setting(&job->problem.rows, &job->settings[lane_index() % JOB_SETTINGS], row);
    uint64_t values[JOB_SETTINGS];
#pragma unroll
    for (int32_t i = 0; i < JOB_SETTINGS; i++)
        values[i] = from_lane(i >= JOB_PROMPT_LENGTH, mine, i);
    *uniform = seeded_uniform(values[JOB_SEED], values[JOB_STEP]);
    rfi_fault fault = {};
    if (self->edits && lane_index() == 0)
        self->state->edits = make_edits(job, row, values, &fault);
    if (fault.rule != RFI_FAULT_NONE && is_leader(&self->group))
        report_fault(self->context, fault);
    return fault.rule == RFI_FAULT_NONE;
}

RFI_INLINE int32_t first_step(const sample_block *self) {
    uint32_t top_k = self->state->rule.top_k, length = self->problem->length;
    return length == 0                                              ? FINISHED
           : top_k < length && top_k <= self->settings->most_listed ? LIST_TOP_K
                                                                    : SURVEY;
}

/* The whole block calls this. The row's rule, edits and first state are then ready. */
RFI_INLINE void open_row(rfi_type type, int32_t form, const sample_block *self, int64_t number) {
    block_state *state = self->state;
    bool is_sound = threadIdx.x >= WARP_SIZE || read_rule(self, number);
    if (threadIdx.x == 0) {
        state->next = {is_sound ? first_step(self) : FINISHED, 0,
                       rfi_types[rfi_work_type_of(type)].lowest};
        state->fewest = 1, state->most = state->rule.top_k;
    }
    float uniform = 0;
    bool reads_job = form != SAMPLE_PLAIN && warp_index() == 1;
    is_sound = !reads_job || read_job(self, number, &uniform);
    ranked_row row = {};
    if (self->edits) {
        row = own_row(self);
        count_history(type, self, &row);
        is_sound = __syncthreads_and(is_sound);
    } else {
        __syncthreads();
    }
    if (reads_job && lane_index() == 0 && job_of(self)->has_seeds)
        state->rule.uniform = uniform; /* Several barriers come before the draw. */
    if (self->edits && !is_sound) {
        if (threadIdx.x == 0)
            state->next.step = FINISHED;
        __syncthreads();
    } else if (self->edits && has_history(self)) {
        sort_history(type, self, &row);
    }
}
