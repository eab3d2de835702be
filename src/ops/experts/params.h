/* The problem of a mixture-of-experts layer, for host and device. A pair is a token with one of its
 * k experts, and pair p belongs to token p / k. Two routed products give a result for each pair,
 * and each token then adds up its own. */
#pragma once

#include "engines/gemm/params.h"
#include "engines/group/params.h"
#include "ops/experts/faults.h"

typedef struct mixture_problem {
    gemm_problem to_experts, from_experts;
    int64_t tokens;
    rfi_type weights_type, out_type;
    gemm_matrix weights, out;
    int32_t *flat_experts; /* Only pairs that are to be sorted need this copy of their experts. */
} mixture_problem;

/* Tells whether the pair has an expert. An id out of range sets `fault`. */
RFI_INLINE bool has_expert(const mixture_problem *problem, int64_t token, int64_t slot,
                           rfi_fault *fault) {
    const gemm_problem *product = &problem->from_experts;
    int64_t expert = gemm_choice(&product->choices, token, slot);
    if ((uint64_t)expert + 1 > (uint64_t)product->groups)
        rfi_set_fault(fault, MIXTURE_FAULT_EXPERT, token * product->choices.k + slot, expert);
    return (uint64_t)expert < (uint64_t)product->groups;
}

RFI_INLINE uint64_t weight_of_pair(rfi_type type, rfi_type work, const mixture_problem *problem,
                                   int64_t token, int64_t slot) {
    return rfi_cast(
        type, work,
        rfi_load_bits(rfi_size_of(type), gemm_row(type, problem->weights, token, slot).first));
}

/* An id out of range becomes -1. */
RFI_INLINE void flatten_expert(const mixture_problem *problem, int64_t token, int64_t slot,
                               rfi_fault *fault) {
    const gemm_choices *choices = &problem->from_experts.choices;
    problem->flat_experts[token * choices->k + slot] =
        has_expert(problem, token, slot, fault) ? (int32_t)gemm_choice(choices, token, slot) : -1;
}

enum { MIXTURE_THREADS = 128 };
