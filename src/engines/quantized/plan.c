/* Plans a conversion of a quantised weight. Only rounding needs a launch for each stage. */
#include "engines/quantized/quantized.h"

static const rfi_kernel kernel = {
    .name = "quantized_items",
    .source = RFI_EMBEDDED("engines/quantized/gpu/items.cu"),
    .constants = {PACKED_CONSTANTS, "SPEC_ACTION", "SPEC_PLAIN", "SPEC_INSPECTS", "SPEC_CONVERTS"},
    .faults = &quantized_faults,
};

/* There is one strategy, so a forced one, meant for the calls around this, is ignored. */
rf_status rfi_plan_quantized(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                             rfi_gpu_plan *plan) {
    (void)gpu, (void)strategy;
    const quantized_problem *problem = untyped;
    int64_t units = quantized_units(problem), scratch = quantized_scratch_bytes(problem);
    if (problem->rows.count == 0)
        return RF_OK;
    if (scratch)
        rfi_add_zeroed_workspace(plan, scratch);
    for (int32_t launch = 0, last = scratch > 0; launch <= last; launch++) {
        rfi_variant variant = {&kernel,
                               {PACKED_VALUES(problem->weight.spec), problem->action,
                                problem->plain_type, launch == 0, launch == last}};
        rfi_add_step(plan, variant, rfi_divide_up(problem->rows.count * units, QUANTIZED_THREADS),
                     QUANTIZED_THREADS, &units, sizeof units);
    }
    plan->strategy = "items";
    return RF_OK;
}
