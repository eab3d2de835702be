/* This is the list of operations that rowfold/reflect.h offers. */
#include "ops/aggregate/aggregate.h"
#include "ops/aggregate/transpose.h"
#include "ops/attention/attention.h"
#include "ops/elementwise/elementwise.h"
#include "ops/experts/experts.h"
#include "ops/gemm/gemm.h"
#include "ops/group/group.h"
#include "ops/move/move.h"
#include "ops/norm/norm.h"
#include "ops/quantile/quantile.h"
#include "ops/quantized/quantized.h"
#include "ops/reduce/reduce.h"
#include "ops/rope/rope.h"
#include "ops/sample/sample.h"
#include "ops/search/search.h"
#include "ops/softmax/softmax.h"
#include "ops/sort/sort.h"
#include "ops/topk/topk.h"

static const rf_operation *const operations[] = {
    &rfi_topk_operation,
    &rfi_sort_operation,
    &rfi_quantile_operation,
    &rfi_search_operation,
    &rfi_reduce_operation,
    &rfi_argmax_operation,
    &rfi_argmin_operation,
    &rfi_popcount_operation,
    &rfi_softmax_operation,
    &rfi_group_operation,
    &rfi_aggregate_operation,
    &rfi_aggregate_backward_operation,
    &rfi_transpose_graph_operation,
    &rfi_edge_dot_operation,
    &rfi_sample_operation,
    &rfi_logprobs_operation,
    &rfi_gather_rows_operation,
    &rfi_kv_cache_write_operation,
    &rfi_copy_blocks_operation,
    &rfi_convert_operation,
    &rfi_add_operation,
    &rfi_silu_mul_operation,
    &rfi_rms_norm_operation,
    &rfi_rope_operation,
    &rfi_qkv_prepare_operation,
    &rfi_linear_operation,
    &rfi_linear_argmax_operation,
    &rfi_grouped_gemm_operation,
    &rfi_grouped_gemm_lists_operation,
    &rfi_pack_weight_operation,
    &rfi_unpack_weight_operation,
    &rfi_quantize_operation,
    &rfi_dequantize_operation,
    &rfi_route_operation,
    &rfi_mixture_of_experts_operation,
    &rfi_attention_operation,
    &rfi_attention_merge_operation,
};

const rf_operation *rf_operation_at(int32_t index) {
    return index >= 0 && index < RFI_COUNT(operations) ? operations[index] : NULL;
}
