/* One block or one cluster samples each row, and chooses its way by that row's own settings.
 *
 * A small top_k takes one pass, which lists the best tokens in the leader. Anything else takes a
 * survey, and then for each cut a pass that exponentiates every logit and lists only the tokens
 * near the cut. After each pass the leader either draws the token or gives the team its next state.
 * state.cuh lists the states. */
#include "ops/sample/gpu/leader.cuh"
#include "ops/sample/gpu/open.cuh"
#include "ops/sample/gpu/passes.cuh"
#include "ops/sample/gpu/survey.cuh"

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
        reached = step == LIST_TOP_K ? cut_likely_best(type, self) : cut_window(type, step, self);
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

/* A log-probability is that of the raw logits, whose best the edits have hidden so far. This
 * returns that best, and leaves their total weight in the leader's tally. */
RFI_INLINE uint64_t total_raw_logits(rfi_type type, sample_block *self) {
    uint64_t best = self->state->next.best;
    if (!can_draw(rfi_work_type_of(type), best))
        return best;
    if (self->edits) {
        self->edits = NULL;
        best = find_best_logit(type, self, own_row(self));
    }
    sum_raw_weights(type, self, own_row(self), best);
    team_sync(&self->group);
    return best;
}

RFI_INLINE void sample_row(rfi_type type, sample_block *self) {
    const sample_problem *problem = self->problem;
    const block_state *state = self->state;
    choose_token(type, self);
    uint64_t best = problem->logprobs.size ? total_raw_logits(type, self) : 0;
    if (!is_leader(&self->group) || threadIdx.x != 0)
        return;
    if (state->token < 0)
        return write_no_token(problem, state->row_number);
    write_token(problem, state->row_number, state->token);
    ranked_row row = own_row(self);
    if (problem->logprobs.size)
        write_logprob(problem, state->row_number,
                      log_probability(rfi_work_type_of(type),
                                      widened(type, raw_logit(type, self, &row, state->token)),
                                      best, log_of_total(sum_of_limbs(state->tally.total))));
}

/* This reads no global memory, but prefetches the start of the row into L2. It has a team barrier,
 * after which the blocks may use each other's shared memory. */
RFI_INLINE void prepare_team(rfi_type type, sample_block *self, int64_t number) {
    const sample_problem *problem = self->problem;
    const sample_settings *settings = self->settings;
    block_state *state = self->state;
    const int32_t size = rfi_size_of(self->stored);
    const char *first = rfi_row_address(&problem->rows, &problem->logits, number);
    ranked_row row = {span_of(size, first, problem->logits.step, problem->length), 0,
                      tie_rule_for(problem->length, false)};
    self->tiles = make_ring(self->shared + settings->slots_offset, state->barriers,
                            tile_elements(type) * size, settings->stages);
    uint32_t per_warp = settings->prefetch_bytes / VECTOR_BYTES;
    if (row.elements.step == size)
        prefetch_vectors(size, &row.elements,
                         (warp_index() * self->group.blocks + self->group.block) * per_warp,
                         per_warp);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < tile_count(type, &row); i += blockDim.x)
        tile_weights(self)[i] = make_uint2(0, 0);
    if (self->edits)
        prepare_edits(type, self, &row, number);
    if (threadIdx.x == 0) {
        state->row_number = number, state->logits = row.elements, state->ties = row.ties;
        state->tally = {}, state->token = -1, state->tries = 0;
    }
    team_sync(&self->group);
}

#include "constants.h"

/* This is as much of a sample_job as the form reads. */
typedef struct sample_parameter {
    sample_problem problem;
    char rest[SPEC_FORM == SAMPLE_PLAIN ? 1 : sizeof(sample_job) - sizeof(sample_problem)];
} sample_parameter;

KERNEL(SAMPLE_RESIDENT_THREADS(SPEC_TYPE, SPEC_FORM == SAMPLE_EDITED), 1)
sample_team(PARAMETER sample_parameter given, PARAMETER sample_settings settings,
            PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    const bool is_edited = SPEC_FORM == SAMPLE_EDITED;
    const rfi_type type = is_edited ? rfi_work_type_of(SPEC_TYPE) : SPEC_TYPE;
    const sample_job *job = (const sample_job *)&given;
    sample_block self = {
        SPEC_TYPE, is_edited ? &job->edits : NULL, &job->problem, &settings, &context, &state,
        shared,    join_team(SPEC_TEAM, 0, NULL)};
    int64_t number = SPEC_TEAM == RFI_TEAM_BLOCK ? block_number() : self.group.index;
    if (number >= job->problem.rows.count) {
        wait_for_previous_kernel();
        return;
    }
    prepare_team(type, &self, number);
    prefetch_parameter(&given, sizeof given);
    if (job->problem.has_tensors)
        wait_for_previous_kernel();
    open_row(type, SPEC_FORM, &self, number);
    wait_for_previous_kernel();
    let_next_kernel_start();
    sample_row(type, &self);
}
