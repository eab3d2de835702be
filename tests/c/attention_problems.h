/* These functions make seeded problems, which have no data, for attention's planner. */
#pragma once

#include "layer_problems.h"
#include "ops/attention/attention.h"
#include "problems.h"

typedef struct attention_case {
    rfi_type q, kv;
    int64_t batch, queries, keys, kv_heads, group, dim;
    int64_t page_size; /* 0 means a dense cache. */
    int64_t split_size;
    bool is_ragged, has_lengths, is_capped;
} attention_case;

static inline attention_case random_attention_case(void) {
    attention_case test = {.q = random_below(3) ? (rfi_type)(RFI_BFLOAT16 + random_below(2))
                                                : random_float()};
    test.kv = random_below(2) ? test.q : (rfi_type)(RFI_FLOAT8_E4M3FN + random_below(2));
    test.batch = random_size(8);
    test.queries = random_size(12);
    test.keys = random_size(17);
    test.kv_heads = random_size(3);
    test.group = random_size(4);
    test.dim = random_below(8) ? 64 << random_below(3) : random_size(8);
    test.page_size = random_below(2) ? 0 : random_size(8);
    test.split_size = random_below(4) ? 0 : 16 * random_size(8);
    test.is_ragged = random_below(3) == 0;
    test.has_lengths = random_below(2);
    test.is_capped = random_below(4) == 0;
    return test;
}

static inline rf_status plan_attention_case(attention_case test, const rfi_gpu_facts *gpu,
                                            rfi_gpu_plan *plan) {
    int64_t q_shape[] = {test.batch, test.queries, test.kv_heads * test.group, test.dim};
    int64_t kv_shape[] = {test.batch, rfi_or_else(test.page_size, test.keys), test.kv_heads,
                          test.dim};
    int64_t table_shape[] = {test.batch, rfi_divide_up(test.keys, kv_shape[1])},
            cuts = test.batch + 1;
    rf_device device = rf_cuda(0);
    rf_tensor q = rf_tensor_of(NULL, device, dtype_of(test.q), 4 - test.is_ragged,
                               q_shape + test.is_ragged),
              kv = rf_tensor_of(NULL, device, dtype_of(test.kv), 4, kv_shape),
              offsets = rf_tensor_of(NULL, device, RF_INT32, 1, &cuts),
              lengths = rf_tensor_of(NULL, device, RF_INT32, 1, &test.batch),
              table = rf_tensor_of(NULL, device, RF_INT32, 2, table_shape);
    rf_attention_args args = {.q = &q,
                              .k = &kv,
                              .v = &kv,
                              .out = &q,
                              .causal = true,
                              .softcap = test.is_capped ? rf_real(50) : (rf_scalar){0},
                              .q_offsets = test.is_ragged ? &offsets : NULL,
                              .kv_lengths = test.has_lengths ? &lengths : NULL,
                              .page_table = test.page_size ? &table : NULL,
                              .split_size =
                                  test.split_size ? rf_integer(test.split_size) : (rf_scalar){0}};
    attention_problem problem;
    RFI_TRY(rfi_match_attention(&args, &problem));
    return rfi_make_plan(plan, rfi_plan_attention, &problem, gpu, NULL, NULL);
}

static inline rf_status plan_random_merge(const rfi_gpu_facts *gpu, rfi_gpu_plan *plan) {
    int64_t shape[3];
    shape[0] = random_size(5);
    shape[1] = random_size(20);
    shape[2] = random_size(8) << 2 * random_below(2);
    rf_dtype dtype = dtype_of(random_float());
    rf_tensor outs = rf_tensor_of(NULL, rf_cuda(0), dtype, 3, shape),
              lses = rf_tensor_of(NULL, rf_cuda(0), RF_FLOAT32, 2, shape),
              out = rf_tensor_of(NULL, rf_cuda(0), dtype, 2, shape + 1);
    merge_problem problem;
    RFI_TRY(rfi_match_attention_merge(
        &(rf_attention_merge_args){.outs = &outs, .lses = &lses, .out = &out}, &problem));
    return rfi_make_plan(plan, rfi_plan_attention_merge, &problem, gpu, NULL, NULL);
}
