/* A thread takes one item through either stage of a conversion, or through both. */
#include "cuda/device/kernel.cuh"
#include "engines/quantized/items.h"

#include "constants.h"

KERNEL(QUANTIZED_THREADS, 1)
quantized_items(PARAMETER quantized_problem problem, int64_t units, PARAMETER rfi_context context) {
    const quantized_spec spec = {PACKED_SPEC, SPEC_ACTION, SPEC_PLAIN};
    int64_t row = block_number() * QUANTIZED_THREADS + threadIdx.x, unit = divmod(&row, units);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= problem.rows.count)
        return;
    item own = item_at(&problem, row, unit);
    rfi_fault fault = {};
    if (SPEC_INSPECTS)
        inspect_item(spec, &problem, &own, (uint32_t *)context.workspace, &fault);
    if (fault.rule)
        report_fault(&context, fault);
    if (SPEC_CONVERTS)
        convert_item(spec, &problem, &own, (uint32_t *)context.workspace);
}
