/* This file checks the tensors of each part, states them as a heads_problem, and runs it. */
#include "engines/heads/heads.h"

#include <inttypes.h>

#include "core/convert.h"
#include "core/scalar.h"
#include "core/segments.h"
#include "engines/run.h"

/* The view covers the tensor's last three dimensions. */
static heads_view view_of(const rf_tensor *tensor) {
    if (!tensor)
        return (heads_view){0};
    rfi_operand all = rfi_operand_of(tensor, tensor->ndim - 1);
    int32_t first = tensor->ndim - 3;
    return (heads_view){all.data, tensor->shape[first] > 1 ? all.row_stride[first] : 0,
                        tensor->shape[first + 1] > 1 ? all.row_stride[first + 1] : 0, all.step};
}

static rf_status match_scale(const heads_request *request, heads_part *part) {
    double scale = rfi_real_or(request->scale, 1);
    double rounded = rfi_widen(RFI_FLOAT32, rfi_narrow(RFI_FLOAT32, scale));
    RFI_TRY(rfi_check_scale(request->scale_name, request->scale));
    if (!request->cache)
        return RF_OK;
    rfi_type type = rfi_type_in(request->in), cache = rfi_type_in(request->cache);
    part->copies = rounded == 1 && rf_dtype_equal(request->in->dtype, request->cache->dtype);
    part->cache_factor = rfi_narrow(rfi_real_work_type(request->in, request->cache, NULL),
                                    rfi_widen(RFI_FLOAT32, rfi_narrow(RFI_FLOAT32, 1 / rounded)));
    if (part->copies || (type >= 0 && cache >= 0 && rfi_is_float(type) && rfi_is_float(cache)))
        return RF_OK;
    RFI_TRY(rfi_check_like(request->cache_name, request->cache, request->name, request->in));
    return RFI_FAIL(RF_ERROR_TYPE, "%s must be 1 unless %s is of a float type, got %.9g",
                    request->scale_name, request->name, scale);
}

static rf_status match_cache(const heads_request *request, heads_problem *problem,
                             heads_part *part) {
    const rf_tensor *cache = request->cache;
    RFI_TRY(rfi_check_dimensions(request->cache_name, cache, 4, 4));
    const int64_t shape[] = {cache->shape[0], cache->shape[1], part->heads, part->dim};
    RFI_TRY(rfi_check_shape(request->cache_name, cache, 4, shape));
    part->is_cached = true;
    part->cache = view_of(cache);
    part->page_step = shape[0] > 1 ? rfi_operand_of(cache, 0).step : 0;
    problem->page_size = shape[1];
    problem->slot_count = shape[0] * shape[1];
    return RF_OK;
}

rf_status rfi_match_heads(const heads_request *request, heads_problem *problem, heads_part *part) {
    const rf_tensor *in = request->in;
    RFI_TRY(rfi_check_dimensions(request->name, in, 3, 3));
    if (in->shape[2] > INT32_MAX / 4)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have heads of under 2^29 features, got %" PRId64,
                        request->name, in->shape[2]);
    *part = (heads_part){.in = view_of(in), .heads = in->shape[1], .dim = (int32_t)in->shape[2]};
    problem->tokens = in->shape[0];
    if (request->out) {
        RFI_TRY(rfi_check_like(request->out_name, request->out, request->name, in));
        RFI_TRY(rfi_check_shape(request->out_name, request->out, 3, in->shape));
        part->out = view_of(request->out);
    }
    if (request->cache)
        RFI_TRY(match_cache(request, problem, part));
    return match_scale(request, part);
}

rf_status rfi_match_caches(const rf_tensor *k, const rf_tensor *v, const rf_tensor *k_cache,
                           const rf_tensor *v_cache) {
    RFI_TRY(rfi_check_dimensions("v", v, 3, 3));
    RFI_TRY(rfi_check_shape("v", v, 3, (int64_t[]){k->shape[0], k->shape[1], v->shape[2]}));
    if (!k_cache)
        return RF_OK;
    const int64_t *shape = k_cache->shape;
    return rfi_check_shape("v_cache", v_cache, 4,
                           (int64_t[]){shape[0], shape[1], shape[2], v->shape[2]});
}

rf_status rfi_match_token_numbers(const char *name, rf_scalar given, int64_t tokens,
                                  token_numbers *numbers) {
    const rf_tensor *tensor = rfi_tensor_of_scalar(given);
    *numbers = (token_numbers){.is_run = !tensor || tensor->ndim == 0};
    if (given.kind == RF_SCALAR_UNSET)
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be given, got none", name);
    if (!tensor)
        return rfi_element_of(name, given, RFI_INT64, (uint64_t *)&numbers->first);
    if (!numbers->is_run)
        return rfi_match_line(name, tensor, tokens, &numbers->tensor);
    numbers->tensor = (rfi_line){rfi_first_byte(tensor), 0, rfi_element_size(tensor)};
    return RF_OK;
}

static rf_status survey_slots(const heads_problem *problem) {
    rfi_fault fault = {0};
    for (int64_t token = 0; token < problem->tokens && fault.rule == RFI_FAULT_NONE; token++)
        find_slot(problem, token, &fault);
    return fault.rule == RFI_FAULT_NONE ? RF_OK : rfi_refuse_fault(&heads_faults, fault, "");
}

rf_status rfi_match_slots(const rfi_call *call, rf_scalar slots, heads_problem *problem) {
    RFI_TRY(rfi_match_token_numbers("slots", slots, problem->tokens, &problem->slots));
    if (problem->slots.tensor.size)
        return call->device.type == RF_CPU && !call->exec->plan ? survey_slots(problem) : RF_OK;
    rfi_fault fault = {0};
    if (problem->tokens > 0)
        find_slot(problem, 0, &fault);
    if (fault.rule == RFI_FAULT_NONE)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE,
                    "%s, got %" PRId64 " for %" PRId64 " tokens and %" PRId64 " slots",
                    rfi_fault_rule(&heads_faults, fault.rule), fault.value, problem->tokens,
                    problem->slot_count);
}

rf_status rfi_run_heads(const rfi_call *call, heads_problem *problem) {
    problem->heads = 0;
    for (heads_part *part = problem->parts; part < problem->parts + HEADS_MOST_PARTS; part++) {
        part->heads = part->dim ? part->heads : 0;
        problem->heads += part->heads;
    }
    return rfi_run(call, RFI_CPU_KERNELS(rfi_heads_on_cpu), rfi_plan_heads, problem);
}
