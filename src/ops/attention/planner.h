/* This header connects the two files of attention's planner, plan.c and plan_kernels.c. */
#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/schedule.h"

enum { WARPS, BULK, GENERAL, UNFORCED };

/* A forced strategy may override these values. 0 leaves the policy's value. */
typedef struct overrides {
    int32_t stages, blocks, cluster, part_keys;
} overrides;

typedef struct planner {
    const attention_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    int32_t dim; /* This is the head size as the tensor-core kernels pad it. */
} planner;

/* A pass is one launch of an attention kernel, for either the short or the long sequences. */
typedef struct pass {
    int32_t strategy;
    bool is_short;
    attention_settings settings;
    rfi_variant variant;
    int32_t takes, threads, shared_bytes, cluster;
    int64_t resident; /* The whole GPU holds this many blocks at once. */
} pass;

RFI_INLINE uint64_t offsets_of(const attention_view *view) {
    return (uintptr_t)view->data |
           (uint64_t)(view->outer_step | view->token_step | view->head_step);
}

RFI_INLINE int64_t count_query_tiles(const planner *self, const pass *launch) {
    const attention_settings *settings = &launch->settings;
    return rfi_divide_up((int64_t)settings->most_queries * self->problem->group,
                         settings->query_tile_rows);
}

/* Returns an upper bound on the keys that one sequence has in use. */
RFI_INLINE int64_t most_keys(const planner *self, const pass *launch) {
    int64_t seen = (int64_t)self->problem->window + launch->settings.most_queries - 1;
    return rfi_min(rfi_min(self->problem->kv_tokens, INT32_MAX), seen);
}

bool rfi_suits_attention(const planner *self, int32_t strategy);

/* Fills in the kernel of the launch's strategy, its launch shape, and the settings that go with
 * them. */
void rfi_shape_attention(const planner *self, pass *launch);
