/* These declarations connect the files of sampling to each other and to their tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/sample/edits.h"
#include "rowfold/sample.h"

extern const rf_operation rfi_sample_operation, rfi_logprobs_operation;

/* Checks the numbers, and how the tensors' shapes and types relate. */
rf_status rfi_match_sample(const rf_sample_args *args, sample_job *job);

/* Checks the logits, and gives their rows. */
rf_status rfi_match_logits(const rf_tensor *logits, rfi_rows *rows, uint32_t *length);

/* This checks a setting of integers. A number under 2^64 is taken as its bits. */
rf_status rfi_match_integers(const char *name, rf_scalar given, const rfi_rows *rows,
                             row_setting *setting);

/* This refuses a number that breaks one of faults.h's rules. */
rf_status rfi_refuse_setting(int32_t rule, rf_scalar given);

/* Both of these take a sample_job. */
rfi_planner rfi_plan_sample;
RFI_DECLARE_CPU_KERNEL(rfi_sample_on_cpu);

/* Both of these take a logprobs_problem. */
rfi_planner rfi_plan_logprobs;
RFI_DECLARE_CPU_KERNEL(rfi_logprobs_on_cpu);
