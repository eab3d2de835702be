/* One block or one cluster samples each row, and chooses its way by that row's own settings.
 *
 * A small top_k takes one pass, which lists the best tokens in the leader. Anything else takes a
 * survey, and then a pass for each cut that weighs every token and lists only those near the cut.
 * After each pass the leader either draws the token or tells the team what to try next. */
#include "ops/sample/gpu/leader.cuh"
#include "ops/sample/gpu/passes.cuh"
#include "ops/sample/gpu/survey.cuh"

/* By the first warp, a lane for each setting. Returns the first step. */
RFI_INLINE int32_t read_rule(const worker *self, const rfi_context *context, int64_t row) {
    const sample_problem *problem = self->problem;
    int32_t setting = lane_index() % SAMPLE_REALS;
    float mine = read_real(problem, setting, row), reals[SAMPLE_REALS];
    int64_t top_k = read_top_k(problem, row);
    uint32_t refused = __ballot_sync(ALL_LANES, !is_allowed(setting, mine));
    if (lane_index() + 1 == __ffs(refused) && is_leader(&self->crew))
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

/* Ends with a barrier. */
RFI_INLINE void open_row(rfi_type type, const worker *self, const rfi_context *context,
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

/* By the leader: readies the tally and the ring for another pass, and tells the team of it. */
RFI_INLINE void announce(worker *self, verdict next) {
    block_state *state = self->state;
    if (threadIdx.x < self->crew.blocks)
        *(verdict *)in_member(&self->crew, threadIdx.x, &state->next) = next;
    if (threadIdx.x == 0)
        state->tally = {}, state->tries++;
    fence_async_proxy(); /* the ring's slots were the spare list */
    team_arrive(&self->crew);
}

/* A block takes a pass to be the last unless it is told otherwise, which saves the leader a fence.
 * The leader draws while the others leave. */
RFI_INLINE void end_pass(rfi_type type, int32_t step, worker *self) {
    block_state *state = self->state;
    __syncthreads();
    if (threadIdx.x == 0)
        state->next.step = FINISHED;
    team_sync(&self->crew);
    conclusion reached = {{FINISHED}};
    if (is_leader(&self->crew)) {
        ranked_row row = own_row(self);
        reached = conclude(type, step, self, &row);
        __syncthreads(); /* all have read the last verdict, and the tally */
    }
    if (is_leader(&self->crew) && (reached.next.step != FINISHED || self->problem->logprobs.size))
        announce(self, reached.next);
    else
        team_arrive_relaxed(&self->crew);
    draw(type, self, own_row(self), reached.draw, reached.kept);
    team_wait(&self->crew);
}

RFI_INLINE void choose_token(rfi_type type, worker *self) {
    const verdict *next = &self->state->next;
    if (next->step == LIST_TOP_K) {
        list_likely_best(type, self, own_row(self));
        end_pass(type, LIST_TOP_K, self);
    }
    if (next->step == SURVEY)
        survey_row(type, self, own_row(self));
    RFI_ROLLED
    while (next->step != FINISHED) {
        rank_range window = choose_window(type, self, own_row(self));
        weigh_around(type, self, own_row(self), window);
        int32_t step = next->step;
        __builtin_assume(step != LIST_TOP_K); /* which leaves that step's code out of the loop */
        end_pass(type, step, self);
    }
}

RFI_INLINE void sample_row(rfi_type type, worker *self) {
    const sample_problem *problem = self->problem;
    const block_state *state = self->state;
    rfi_type work = rfi_work_type_of(type);
    choose_token(type, self);
    if (problem->logprobs.size && can_draw(work, state->next.best)) {
        weigh_raw_row(type, self, own_row(self));
        team_sync(&self->crew);
    }
    if (!is_leader(&self->crew) || threadIdx.x != 0)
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

/* Touches no global memory, but asks L2 for the start of the row. Has a team barrier, after which
 * the blocks may reach into each other. */
RFI_INLINE void prepare_team(rfi_type type, worker *self, int64_t number) {
    const sample_problem *problem = self->problem;
    const sample_settings *settings = self->settings;
    block_state *state = self->state;
    const char *first = rfi_row_address(&problem->rows, &problem->logits, number);
    ranked_row row = {span_of(rfi_size_of(type), first, problem->logits.step, problem->length), 0,
                      tie_rule_for(problem->length, false)};
    self->tiles = make_ring(self->shared + settings->slots_offset, state->barriers,
                            rfi_tile_bytes(type), settings->stages);
    uint32_t share = settings->prefetch_bytes / VECTOR_BYTES;
    if (row.elements.step == rfi_size_of(type))
        prefetch_vectors(rfi_size_of(type), &row.elements,
                         (warp_index() * self->crew.blocks + self->crew.block) * share, share);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < tile_count(type, &row); i += blockDim.x)
        tile_weights(self)[i] = make_uint2(0, 0);
    if (threadIdx.x == 0) {
        state->row_number = number, state->logits = row.elements, state->ties = row.ties;
        state->tally = {}, state->token = -1, state->tries = 0;
    }
    team_sync(&self->crew);
}

#include "constants.h"

KERNEL(SAMPLE_RESIDENT_THREADS(SPEC_TYPE), 1)
sample_team(PARAMETER sample_problem problem, PARAMETER sample_settings settings,
            PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    worker self = {&problem, &settings, &state, shared, join_team(SPEC_TEAM, 0, NULL)};
    int64_t number = SPEC_TEAM == RFI_TEAM_BLOCK ? block_number() : self.crew.index;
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
