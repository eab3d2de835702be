#include "core/call.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/overlap.h"

static rf_status check_reserved(const char *name, const uint64_t *words, size_t count) {
    for (size_t word = 0; word < count; word++)
        if (words[word] != 0)
            return RFI_FAIL(RF_ERROR_VALUE,
                            "%s.reserved must be zero, got %#" PRIx64 ": zero the struct first, or "
                            "the program needs a newer rowfold than %s",
                            name, words[word], rf_version());
    return RF_OK;
}

/* The reserved words are all that follows the table's last field. */
static rf_status check_reserved_args(const rfi_call *call) {
    const rf_operation *operation = call->operation;
    const rf_field *last = &operation->fields[operation->field_count - 1];
    size_t size = last->kind == RF_FIELD_SCALAR     ? sizeof(rf_scalar)
                  : last->kind == RF_FIELD_VIEWS    ? sizeof(rf_views)
                  : last->kind == RF_FIELD_MATRICES ? sizeof(rf_matrices)
                  : last->kind == RF_FIELD_REALS    ? sizeof(rf_reals)
                                                    : 8;
    size_t used = last->offset / 8 + size / 8;
    return check_reserved("args", (const uint64_t *)call->args + used,
                          operation->args_bytes / 8 - used);
}

rf_status rfi_check_exec(const rf_exec **exec) {
    static const rf_exec defaults = {0};
    if (!*exec)
        *exec = &defaults;
    if ((*exec)->threads < 0)
        return RFI_FAIL(RF_ERROR_VALUE, "threads must be at least 0, got %d", (*exec)->threads);
    return check_reserved("exec", (*exec)->reserved, RFI_COUNT(defaults.reserved));
}

/* This checks everything about a tensor but its data pointer. */
static rf_status check_layout(rfi_call *call, const rf_field *field, const rf_tensor *tensor) {
    RFI_TRY(rfi_check_view(field->name, tensor, field->types));
    rf_device device = rfi_device_of(tensor);
    if (!call->first_tensor) {
        call->first_tensor = field->name;
        call->device = device;
    }
    if (rfi_same_device(device, call->device))
        return RF_OK;
    rfi_text devices = {0};
    rfi_append_device(&devices, call->device);
    rfi_append(&devices, " like %s, got ", call->first_tensor);
    rfi_append_device(&devices, device);
    return RFI_FAIL(RF_ERROR_VALUE, "%s must be on %s", field->name, devices.chars);
}

static rf_status check_tensor(rfi_call *call, const rf_field *field) {
    const rf_tensor *tensor = rfi_tensor_in(call->args, field);
    if (!tensor && field->optional)
        return RF_OK;
    RFI_TRY(check_layout(call, field, tensor));
    return call->exec->plan ? RF_OK : rfi_check_data(field->name, tensor);
}

static rf_status check_count(const rf_field *field, int64_t count) {
    if (count >= 0)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s must have a count of at least 0, got %" PRId64, field->name,
                    count);
}

/* `like` stands for the views that the table lists. */
static rf_status check_table(rfi_call *call, const rf_field *field, const rf_tensor *like,
                             const void *table, int64_t count, bool on_device) {
    RFI_TRY(check_count(field, count));
    if (count == 0)
        return RF_OK;
    RFI_TRY(check_layout(call, field, like));
    if (field->written)
        RFI_TRY(rfi_check_writable(field->name, like));
    if (on_device && call->device.type == RF_CPU)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must be on a GPU to have a table there, got cpu",
                        field->name);
    if (!table && (!call->exec->plan || field->kind == RF_FIELD_MATRICES))
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have addresses, got NULL", field->name);
    if ((uintptr_t)table % 8 != 0)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have a table aligned to 8 bytes, got address %p",
                        field->name, table);
    return RF_OK;
}

static rf_status check_views(rfi_call *call, const rf_field *field) {
    const rf_views *views = rfi_member(call->args, field);
    return check_table(call, field, views->like, (const void *)views->addresses, views->count,
                       views->on_device);
}

static rf_status check_matrices(rfi_call *call, const rf_field *field) {
    const rf_matrices *list = rfi_member(call->args, field);
    rf_tensor like = {.device = list->device, .dtype = list->dtype};
    return check_table(call, field, &like, list->table, list->count, list->on_device);
}

static rf_status check_reals(const rfi_call *call, const rf_field *field) {
    const rf_reals *list = rfi_member(call->args, field);
    if (list->count > 0 && !list->values)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have values, got NULL", field->name);
    return check_count(field, list->count);
}

static rf_status check_integer(const rfi_call *call, const rf_field *field) {
    int64_t value = *(const int64_t *)rfi_member(call->args, field);
    if (value >= field->minimum)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s must be at least %" PRId64 ", got %" PRId64, field->name,
                    field->minimum, value);
}

static rf_status check_choice(const rfi_call *call, const rf_field *field) {
    int32_t value = *(const int32_t *)rfi_member(call->args, field), count = 0;
    while (field->choices[count])
        count++;
    if (value >= 0 && value < count)
        return RF_OK;
    rfi_text choices = {0};
    for (int32_t choice = 0; choice < count; choice++) {
        rfi_append_separator(&choices, choice, count);
        rfi_append(&choices, "%d (%s)", choice, field->choices[choice]);
    }
    return RFI_FAIL(RF_ERROR_VALUE, "%s must be %s, got %d", field->name, choices.chars, value);
}

static rf_status check_scalar(rfi_call *call, const rf_field *field) {
    int32_t kind = (int32_t)((const rf_scalar *)rfi_member(call->args, field))->kind;
    if (kind < RF_SCALAR_UNSET || kind > RF_SCALAR_TENSOR)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have a kind that rf_scalar_kind names, got %d",
                        field->name, kind);
    if (kind == RF_SCALAR_UNSET && field->required)
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be given, got none", field->name);
    if (kind != RF_SCALAR_TENSOR)
        return RF_OK;
    if (!field->types)
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be a number, got a tensor", field->name);
    return check_tensor(call, field);
}

static rf_status check_field(rfi_call *call, const rf_field *field) {
    switch (field->kind) {
    case RF_FIELD_TENSOR:
        return check_tensor(call, field);
    case RF_FIELD_INTEGER:
        return check_integer(call, field);
    case RF_FIELD_CHOICE:
        return check_choice(call, field);
    case RF_FIELD_SCALAR:
        return check_scalar(call, field);
    case RF_FIELD_VIEWS:
        return check_views(call, field);
    case RF_FIELD_MATRICES:
        return check_matrices(call, field);
    case RF_FIELD_REALS:
        return check_reals(call, field);
    case RF_FIELD_FLAG:
        break;
    }
    return RF_OK;
}

rf_status rfi_begin_call(rfi_call *call, const rf_operation *operation, const void *args,
                         const rf_exec *exec) {
    rfi_enter(operation->name);
    if (!args)
        return RFI_FAIL(RF_ERROR_TYPE, "args must be given, got NULL");
    RFI_TRY(rfi_check_exec(&exec));
    *call = (rfi_call){.operation = operation, .args = args, .exec = exec, .device = rf_cpu()};
    RFI_TRY(check_reserved_args(call));
    for (int32_t index = 0; index < operation->field_count; index++)
        RFI_TRY(check_field(call, &operation->fields[index]));
    return rfi_check_tensors_apart(operation, args, call->device.type == RF_CUDA ? exec : NULL);
}

static void append_field(rfi_text *line, const rfi_call *call, const rf_field *field) {
    const void *value = rfi_member(call->args, field);
    const rf_tensor *tensor = rfi_tensor_in(call->args, field);
    if (tensor) {
        rfi_append(line, " %s=", field->name);
        rfi_append_dtype(line, tensor->dtype);
        rfi_append_shape(line, tensor->ndim, tensor->shape);
    } else if (field->kind == RF_FIELD_VIEWS) {
        rfi_append(line, " %s=%" PRId64, field->name, ((const rf_views *)value)->count);
    } else if (field->kind == RF_FIELD_MATRICES) {
        rfi_append(line, " %s=%" PRId64, field->name, ((const rf_matrices *)value)->count);
    } else if (field->kind == RF_FIELD_REALS) {
        rfi_append(line, " %s=[%" PRId64 "]", field->name, ((const rf_reals *)value)->count);
    } else if (field->kind == RF_FIELD_INTEGER) {
        rfi_append(line, " %s=%" PRId64, field->name, *(const int64_t *)value);
    } else if (field->kind == RF_FIELD_CHOICE) {
        rfi_append(line, " %s=%s", field->name, field->choices[*(const int32_t *)value]);
    } else if (field->kind == RF_FIELD_FLAG && *(const bool *)value) {
        rfi_append(line, " %s", field->name);
    } else if (field->kind == RF_FIELD_SCALAR && ((const rf_scalar *)value)->kind) {
        rfi_append(line, " %s=", field->name);
        rfi_append_number(line, *(const rf_scalar *)value);
    }
}

void rfi_log_call(const rfi_call *call, const char *how) {
    rfi_text line = {0};
    for (int32_t index = 0; index < call->operation->field_count; index++)
        append_field(&line, call, &call->operation->fields[index]);
    rfi_append(&line, " on ");
    rfi_append_device(&line, call->device);
    (void)fprintf(stderr, "rowfold: %s%s%s: %s\n", call->exec->plan ? "plan " : "",
                  call->operation->name, line.chars, how);
}
