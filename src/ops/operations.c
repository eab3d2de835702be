/* The list of operations that rowfold/reflect.h offers. */
#include "ops/topk/topk.h"

static const rf_operation *const operations[] = {&rfi_topk_operation};

const rf_operation *rf_operation_at(int32_t index) {
    return index >= 0 && index < RFI_COUNT(operations) ? operations[index] : NULL;
}
