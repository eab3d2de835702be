/* The heads engine normalises, rotates and caches each token's heads. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "engines/heads/params.h"

/* A request holds the arguments of one part, and their names for messages. All but `in` are
 * optional. */
typedef struct heads_request {
    const char *name, *out_name, *cache_name, *scale_name;
    const rf_tensor *in, *out, *cache;
    rf_scalar scale;
} heads_request;

/* This checks a part's tensors against each other. It sets the problem's token count and, if the
 * part has a cache, its pages. */
rf_status rfi_match_heads(const heads_request *request, heads_problem *problem, heads_part *part);

/* This checks the shapes of v and its cache against those of k and its cache. */
rf_status rfi_match_caches(const rf_tensor *k, const rf_tensor *v, const rf_tensor *k_cache,
                           const rf_tensor *v_cache);

rf_status rfi_match_token_numbers(const char *name, rf_scalar given, int64_t tokens,
                                  token_numbers *numbers);

/* On the CPU this also checks every slot. The kernel cannot, since one call may run several
 * problems, and a refusal must come before any of them writes. */
rf_status rfi_match_slots(const rfi_call *call, rf_scalar slots, heads_problem *problem);

rf_status rfi_run_heads(const rfi_call *call, heads_problem *problem);

rfi_planner rfi_plan_heads;
RFI_DECLARE_CPU_KERNEL(rfi_heads_on_cpu);

/* This is rfi_offsets_of for a heads_view. */
RFI_INLINE uint64_t heads_offsets(const heads_view *view) {
    return (uintptr_t)view->data | (uint64_t)view->token_step | (uint64_t)view->head_step;
}
