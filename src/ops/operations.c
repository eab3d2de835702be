/* The list of operations that rowfold/reflect.h offers. */
#include "ops/aggregate/aggregate.h"
#include "ops/reduce/reduce.h"
#include "ops/sample/sample.h"
#include "ops/topk/topk.h"
#include "ops/transpose/transpose.h"

static const rf_operation *const operations[] = {
    &rfi_topk_operation,
    &rfi_reduce_operation,
    &rfi_argmax_operation,
    &rfi_argmin_operation,
    &rfi_popcount_operation,
    &rfi_aggregate_operation,
    &rfi_aggregate_backward_operation,
    &rfi_transpose_graph_operation,
    &rfi_sample_operation,
};

const rf_operation *rf_operation_at(int32_t index) {
    return index >= 0 && index < RFI_COUNT(operations) ? operations[index] : NULL;
}
