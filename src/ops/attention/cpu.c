#include "ops/attention/attention.h"

rf_status RFI_THIS_ISA(rfi_attention_on_cpu)(const rfi_call *call, const void *untyped) {
    (void)call, (void)untyped;
    return RFI_FAIL(RF_ERROR_DEVICE, "not written yet");
}

rf_status RFI_THIS_ISA(rfi_attention_merge_on_cpu)(const rfi_call *call, const void *untyped) {
    (void)call, (void)untyped;
    return RFI_FAIL(RF_ERROR_DEVICE, "not written yet");
}
