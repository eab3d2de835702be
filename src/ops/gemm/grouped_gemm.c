/* rf_grouped_gemm and rf_grouped_gemm_lists: they check the arguments, and state them as groups. */
#include <inttypes.h>

#include "core/overlap.h"
#include "engines/turns.h"
#include "ops/gemm/gemm.h"

#define FLOATS(type, member, kind) RFI_FIELD(type, member, kind), .types = RF_TYPES_FLOAT
static const rf_field stacked_fields[] = {
    {FLOATS(rf_grouped_gemm_args, a, TENSOR)},
    {FLOATS(rf_grouped_gemm_args, b, TENSOR), .optional = true},
    {RFI_FIELD(rf_grouped_gemm_args, offsets, TENSOR), .types = RF_TYPES_INDEX},
    {FLOATS(rf_grouped_gemm_args, out, TENSOR), .written = true},
    RFI_QUANTIZED_FIELDS(rf_grouped_gemm_args, quantized, .optional = true),
};

static const rf_field list_fields[] = {
    {FLOATS(rf_grouped_gemm_lists_args, a, MATRICES)},
    {FLOATS(rf_grouped_gemm_lists_args, b, MATRICES)},
    {FLOATS(rf_grouped_gemm_lists_args, out, MATRICES), .written = true},
};

RFI_DEFINE_OPERATION(grouped_gemm, stacked_fields);
RFI_DEFINE_OPERATION(grouped_gemm_lists, list_fields);

_Static_assert(sizeof(gemm_entry) == sizeof(rf_matrix), "a kernel reads the caller's tables");

static gemm_spec spec_of(int16_t form, const rf_tensor *a, const rf_tensor *b,
                         const rf_tensor *out) {
    return (gemm_spec){.form = form,
                       .epilogue = GEMM_EPILOGUE_STORE,
                       .a = rfi_type_in(a),
                       .b = rfi_type_in(b),
                       .bias = -1,
                       .work = rfi_real_work_type(a, b, out),
                       .out = rfi_type_in(out)};
}

rf_status rfi_match_grouped_gemm(const rf_grouped_gemm_args *args, gemm_job *job) {
    rfi_weight weight;
    RFI_TRY(rfi_match_weight("b", args->b, "quantized", &args->quantized, true, &weight));
    const rf_tensor *a = args->a, *b = weight.tensor, *out = args->out;
    RFI_TRY(rfi_check_dimensions("a", a, 2, 2));
    RFI_TRY(rfi_check_dimensions("b", b, 3, 3));
    int64_t segments = b->shape[0], rows = a->shape[0], columns = b->shape[1], k = a->shape[1];
    RFI_TRY(rfi_check_shape("b", b, 3, (int64_t[]){segments, columns, k}));
    RFI_TRY(rfi_check_shape("out", out, 2, (int64_t[]){rows, columns}));
    job->problem = (gemm_problem){
        .spec = spec_of(GEMM_OFFSETS, a, b, out),
        .groups = segments + 2,
        .whole = {.a = rfi_gemm_matrix_in(a), .out = rfi_gemm_matrix_in(out), .rows = rows}};
    rfi_gemm_set_weight(&job->problem, &weight);
    return rfi_match_line("offsets", args->offsets, segments + 1, &job->problem.offsets);
}

rf_status rf_grouped_gemm(const rf_grouped_gemm_args *args, const rf_exec *exec) {
    rfi_call call;
    gemm_job job;
    RFI_TRY(rfi_begin_call(&call, &rfi_grouped_gemm_operation, args, exec));
    RFI_TRY(rfi_match_grouped_gemm(args, &job));
    return rfi_run_gemm(&call, &job);
}

static rf_status check_count(const char *name, const rf_matrices *list, int64_t count) {
    if (list->count == count)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s must have %" PRId64 " matrices like a, got %" PRId64, name,
                    count, list->count);
}

static gemm_spec spec_of_lists(const rf_grouped_gemm_lists_args *args) {
    rf_tensor a = {.dtype = args->a.dtype}, b = {.dtype = args->b.dtype},
              out = {.dtype = args->out.dtype};
    return spec_of(GEMM_LISTS, &a, &b, &out);
}

static const char *const side_names[GEMM_SIDES] = {"a", "b", "out"};

static rf_status check_matrix(int32_t side, const rf_matrices *list, int64_t at) {
    const rf_matrix *matrix = &list->table[at];
    const int64_t shape[] = {matrix->rows, matrix->columns};
    rf_tensor view = rf_tensor_of(NULL, list->device, list->dtype, 2, shape);
    view.strides = (const int64_t[]){matrix->row_stride, matrix->column_stride};
    if (rfi_check_view(side_names[side], &view, 0) == RF_OK)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE,
                    "%s must have sizes of at least 0 and span under 2^63 bytes, got [%" PRId64
                    ", %" PRId64 "] with strides [%" PRId64 ", %" PRId64 "] at position %" PRId64,
                    side_names[side], shape[0], shape[1], view.strides[0], view.strides[1], at);
}

/* Unlike a GPU's record of a fault, a message from here has room for the size that was wanted. */
static rf_status check_group_sizes(const rf_matrices *const *sides, int64_t at) {
    for (int32_t side = 0; side < GEMM_SIDES; side++)
        RFI_TRY(check_matrix(side, sides[side], at));
    const rf_matrix *a = &sides[GEMM_A]->table[at], *b = &sides[GEMM_B]->table[at],
                    *out = &sides[GEMM_OUT]->table[at];
    if (b->columns != a->columns)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "b must have as many columns as a, %" PRId64 ", got %" PRId64
                        " at position %" PRId64,
                        a->columns, b->columns, at);
    if (out->rows != a->rows || out->columns != b->rows)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "out must have shape [%" PRId64 ", %" PRId64 "], got [%" PRId64 ", %" PRId64
                        "] at position %" PRId64,
                        a->rows, b->rows, out->rows, out->columns, at);
    return RF_OK;
}

static rf_status check_host_tables(const rfi_call *call, const rf_matrices *const *sides,
                                   gemm_job *job) {
    for (int32_t side = 0; side < GEMM_SIDES; side++)
        job->problem.tables[side] = (const gemm_entry *)sides[side]->table;
    int64_t count = sides[0]->count;
    rfi_fault fault = {0};
    for (int64_t at = 0; at < count && !fault.rule; at++) {
        RFI_TRY(check_group_sizes(sides, at));
        if (call->exec->plan)
            gemm_check_sizes(gemm_entry_at(job, GEMM_A, at), gemm_entry_at(job, GEMM_B, at),
                             gemm_entry_at(job, GEMM_OUT, at), at, &fault);
        else
            gemm_listed_group(job->problem.spec, job, at, &fault);
    }
    return fault.rule ? rfi_refuse_fault(&gemm_faults, fault, "") : RF_OK;
}

static rf_status multiply_some(const rfi_call *call, const rf_matrices *const *sides, int64_t first,
                               int64_t count, gemm_job *job) {
    job->problem.first_listed = first;
    job->problem.groups = count;
    for (int32_t side = 0; side < GEMM_SIDES; side++) {
        const gemm_entry *table = (const gemm_entry *)sides[side]->table + first;
        bool is_readable = sides[side]->on_device || call->device.type == RF_CPU;
        job->problem.tables[side] = is_readable ? table : NULL;
        if (!is_readable)
            memcpy(job->listed[side], table, (size_t)count * sizeof *table);
    }
    return rfi_run_gemm(call, job);
}

rf_status rf_grouped_gemm_lists(const rf_grouped_gemm_lists_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_grouped_gemm_lists_operation, args, exec));
    int64_t count = args->a.count;
    RFI_TRY(check_count("b", &args->b, count));
    RFI_TRY(check_count("out", &args->out, count));
    gemm_job job = {0};
    if (count == 0)
        return rfi_run_gemm(&call, &job);

    job.problem.spec = spec_of_lists(args);
    const rf_matrices *sides[] = {&args->a, &args->b, &args->out};
    int32_t on_device = args->a.on_device + args->b.on_device + args->out.on_device;
    if (on_device == 0)
        RFI_TRY(check_host_tables(&call, sides, &job));
    RFI_TRY(rfi_check_lists_apart(&call));

    rfi_turns turns;
    rfi_begin_turns(&turns, &call);
    int64_t most = call.device.type == RF_CPU || on_device == GEMM_SIDES ? count : GEMM_MOST_LISTED;
    for (int64_t first = 0; first < count; first += most) {
        RFI_TRY(multiply_some(&call, sides, first, rfi_min(most, count - first), &job));
        rfi_end_turn(&turns);
    }
    return RF_OK;
}
