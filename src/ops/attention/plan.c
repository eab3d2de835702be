#include "ops/attention/attention.h"

rf_status rfi_plan_attention(const void *problem, const rfi_gpu_facts *gpu, const char *text,
                             rfi_gpu_plan *plan) {
    (void)problem, (void)gpu, (void)text, (void)plan;
    return RFI_FAIL(RF_ERROR_DEVICE, "not written yet");
}

rf_status rfi_plan_attention_merge(const void *problem, const rfi_gpu_facts *gpu, const char *text,
                                   rfi_gpu_plan *plan) {
    return rfi_plan_attention(problem, gpu, text, plan);
}
