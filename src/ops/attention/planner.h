/* What the two files of attention's planner share. */
#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/shares.h"

enum { WARPS, BULK, GENERAL, UNFORCED };

/* 0 leaves the policy's value. */
typedef struct overrides {
    int32_t stages, blocks, cluster, part_keys;
} overrides;

typedef struct planner {
    const attention_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    int32_t dim; /* as the tensor cores' kernels pad it */
} planner;

/* One launch, and the sequences that it takes. */
typedef struct pass {
    int32_t strategy;
    bool is_short;
    attention_settings settings;
    rfi_variant variant;
    int32_t takes, threads, shared_bytes, cluster;
    int64_t resident; /* blocks in the whole GPU */
} pass;

RFI_INLINE uint64_t offsets_of(const attention_view *view) {
    return (uintptr_t)view->data |
           (uint64_t)(view->outer_step | view->token_step | view->head_step);
}

RFI_INLINE int64_t count_row_tiles(const planner *self, const pass *launch) {
    const attention_settings *settings = &launch->settings;
    return rfi_divide_up((int64_t)settings->most_queries * self->problem->group,
                         settings->tile_rows);
}

/* A bound on the keys that a sequence has in use. */
RFI_INLINE int64_t most_keys(const planner *self, const pass *launch) {
    int64_t seen = (int64_t)self->problem->window + launch->settings.most_queries - 1;
    return rfi_min(rfi_min(self->problem->kv_tokens, INT32_MAX), seen);
}

bool rfi_suits_attention(const planner *self, int32_t strategy);

/* Fills in the kernel of its strategy, the kernel's shape, and the settings that go with that. */
void rfi_shape_attention(const planner *self, pass *launch);
