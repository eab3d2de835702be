/* One block or one cluster samples each row, and chooses its way by that row's own settings.
 *
 * A small top_k takes one pass, which lists the best tokens in the leader. Anything else takes a
 * survey, and then for each cut a pass that exponentiates every logit and lists only the tokens
 * near the cut. After each pass the leader either draws the token or gives the team its next state.
 * state.cuh lists the states. */
#include "ops/sample/gpu/leader.cuh"
#include "ops/sample/gpu/passes.cuh"
#include "ops/sample/gpu/survey.cuh"

/* The first warp calls this, and a lane reads each setting. Returns the first step. */
RFI_INLINE int32_t read_rule(const sample_block *self, const rfi_context *context, int64_t row) {
    const sample_problem *problem = self->problem;
    int32_t setting = lane_index() % SAMPLE_REALS;
    float mine = read_real(problem, setting, row), reals[SAMPLE_REALS];
    int64_t top_k = read_top_k(problem, row);
    uint32_t refused = __ballot_sync(ALL_LANES, !is_allowed(setting, mine));
    if (lane_index() + 1 == __ffs(refused) && is_leader(&self->group))
        report_fault(context, setting_fault(setting, row, mine));
#pragma unroll
    for (int32_t i = 0; i < SAMPLE_REALS; i++)
        reals[i] = __shfl_sync(ALL_LANES, mine, i);
    sample_rule rule = make_rule(reals, top_k, problem->length);
    if (lane_index() == 0)
        self->state->rule = rule;
    if (refused || problem->length == 0)
        return FINISHED;
    return rule.top_k < problem->length && rule.top_k <= self->settings->most_listed ? LIST_TOP_K
                                                                                     : SURVEY;
}

/* Reads the row's rule and sets the first state, and ends with a barrier. */
RFI_INLINE void open_row(rfi_type type, const sample_block *self, const rfi_context *context,
                         int64_t number) {
    if (threadIdx.x < WARP_SIZE) {
        int32_t step = read_rule(self, context, number);
        if (threadIdx.x == 0) {
            self->state->next = {step, 0, rfi_types[rfi_work_type_of(type)].lowest};
            self->state->fewest = 1, self->state->most = self->state->rule.top_k;
        }
    }
    __syncthreads();
}

/* The leader readies the tally and the ring for another pass, and gives the team its next state. */
RFI_INLINE void announce(sample_block *self, next_state next) {
    block_state *state = self->state;
    if (threadIdx.x < self->group.blocks)
        *(next_state *)in_member(&self->group, threadIdx.x, &state->next) = next;
    if (threadIdx.x == 0)
        state->tally = {}, state->tries++;
    /* The ring's slots served as the spare list, and asynchronous copies will write them next. */
    fence_async_proxy();
    team_arrive(&self->group);
}

/* A cluster barrier that publishes writes costs about half a microsecond. So a block takes a pass
 * to be the last unless it is told otherwise, and after the last pass the leader publishes nothing
 * unless logprobs are wanted. The leader draws while the other blocks leave. */
RFI_INLINE void end_pass(rfi_type type, int32_t step, sample_block *self) {
    block_state *state = self->state;
    __syncthreads();
    if (threadIdx.x == 0)
        state->next.step = FINISHED;
    team_sync(&self->group);
    conclusion reached = {{FINISHED}};
    if (is_leader(&self->group)) {
        ranked_row row = own_row(self);
        reached = conclude(type, step, self, &row);
        /* After this barrier, all threads have read the last state and the tally. */
        __syncthreads();
    }
    if (is_leader(&self->group) && (reached.next.step != FINISHED || self->problem->logprobs.size))
        announce(self, reached.next);
    else
        team_arrive_relaxed(&self->group);
    draw(type, self, own_row(self), reached.draw, reached.kept);
    team_wait(&self->group);
}

RFI_INLINE void choose_token(rfi_type type, sample_block *self) {
    const next_state *next = &self->state->next;
    if (next->step == LIST_TOP_K) {
        list_likely_best(type, self, own_row(self));
        end_pass(type, LIST_TOP_K, self);
    }
    if (next->step == SURVEY)
        survey_row(type, self, own_row(self));
    RFI_ROLLED
    while (next->step != FINISHED) {
        rank_range window = choose_window(type, self, own_row(self));
        sum_around_window(type, self, own_row(self), window);
        int32_t step = next->step;
        __builtin_assume(step != LIST_TOP_K); /* This keeps that step's code out of the loop. */
        end_pass(type, step, self);
    }
}

RFI_INLINE void sample_row(rfi_type type, sample_block *self) {
    const sample_problem *problem = self->problem;
    const block_state *state = self->state;
    rfi_type work = rfi_work_type_of(type);
    choose_token(type, self);
    if (problem->logprobs.size && can_draw(work, state->next.best)) {
        sum_raw_weights(type, self, own_row(self));
        team_sync(&self->group);
    }
    if (!is_leader(&self->group) || threadIdx.x != 0)
        return;
    if (state->token < 0) {
        write_no_token(problem, state->row_number);
        return;
    }
    write_token(problem, state->row_number, state->token);
    ranked_row row = own_row(self);
    if (problem->logprobs.size)
        write_logprob(problem, state->row_number,
                      log_probability(work, widened(type, logit_bits(type, &row, state->token)),
                                      state->next.best, sum_of_limbs(state->tally.total)));
}

/* This reads no global memory, but prefetches the start of the row into L2. It has a team barrier,
 * after which the blocks may use each other's shared memory. */
RFI_INLINE void prepare_team(rfi_type type, sample_block *self, int64_t number) {
    const sample_problem *problem = self->problem;
    const sample_settings *settings = self->settings;
    block_state *state = self->state;
    const char *first = rfi_row_address(&problem->rows, &problem->logits, number);
    ranked_row row = {span_of(rfi_size_of(type), first, problem->logits.step, problem->length), 0,
                      tie_rule_for(problem->length, false)};
    self->tiles = make_ring(self->shared + settings->slots_offset, state->barriers,
                            rfi_tile_bytes(type), settings->stages);
    uint32_t per_warp = settings->prefetch_bytes / VECTOR_BYTES;
    if (row.elements.step == rfi_size_of(type))
        prefetch_vectors(rfi_size_of(type), &row.elements,
                         (warp_index() * self->group.blocks + self->group.block) * per_warp,
                         per_warp);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < tile_count(type, &row); i += blockDim.x)
        tile_weights(self)[i] = make_uint2(0, 0);
    if (threadIdx.x == 0) {
        state->row_number = number, state->logits = row.elements, state->ties = row.ties;
        state->tally = {}, state->token = -1, state->tries = 0;
    }
    team_sync(&self->group);
}

#include "constants.h"

KERNEL(SAMPLE_RESIDENT_THREADS(SPEC_TYPE), 1)
sample_team(PARAMETER sample_problem problem, PARAMETER sample_settings settings,
            PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    sample_block self = {&problem, &settings, &state, shared, join_team(SPEC_TEAM, 0, NULL)};
    int64_t number = SPEC_TEAM == RFI_TEAM_BLOCK ? block_number() : self.group.index;
    if (number >= problem.rows.count) {
        wait_for_previous_kernel();
        return;
    }
    prepare_team(SPEC_TYPE, &self, number);
    prefetch_parameter(&problem, sizeof problem);
    if (problem.has_tensors)
        wait_for_previous_kernel();
    open_row(SPEC_TYPE, &self, &context, number);
    wait_for_previous_kernel();
    let_next_kernel_start();
    sample_row(SPEC_TYPE, &self);
}
