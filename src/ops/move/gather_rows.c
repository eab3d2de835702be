/* rf_gather_rows checks its arguments, and states them as a map, or as the expansion of a
 * quantised table's rows. */
#include <inttypes.h>

#include "core/scalar.h"
#include "engines/map/map.h"
#include "engines/quantized/quantized.h"
#include "ops/move/move.h"
#include "rowfold/move.h"

#define FIELD(member, kind) RFI_FIELD(rf_gather_rows_args, member, kind)
static const rf_field fields[] = {
    {FIELD(table, TENSOR), .optional = true},
    {FIELD(ids, SCALAR), .types = RF_TYPES_INDEX, .required = true},
    {FIELD(out, TENSOR), .written = true},
    RFI_QUANTIZED_FIELDS(rf_gather_rows_args, quantized, .optional = true),
};

RFI_DEFINE_OPERATION(gather_rows, fields);

static rf_status match_out(const rf_tensor *table, const rf_tensor *ids, const rf_tensor *out) {
    int32_t id_dims = ids ? ids->ndim : 0, ndim = id_dims + table->ndim - 1;
    if (ndim > RF_MAX_DIMS)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "ids must have at most %d dimensions for this table, got %d",
                        RF_MAX_DIMS - table->ndim + 1, id_dims);
    int64_t shape[RF_MAX_DIMS];
    for (int32_t dim = 0; dim < ndim; dim++)
        shape[dim] = dim < id_dims ? ids->shape[dim] : table->shape[dim - id_dims + 1];
    return rfi_check_shape("out", out, ndim, shape);
}

static rf_status match_id(rf_scalar number, int64_t rows, int64_t *id) {
    RFI_TRY(rfi_element_of("ids", number, RFI_INT64, (uint64_t *)id));
    if (*id >= -1 && *id < rows)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s, got %" PRId64, rfi_fault_rule(&map_faults, MAP_FAULT_IDS),
                    *id);
}

static rf_status expand_rows(const rfi_call *call, const rf_gather_rows_args *args,
                             const rfi_weight *table) {
    const rf_tensor *ids = rfi_tensor_of_scalar(args->ids), *out = args->out;
    RFI_TRY(rfi_check_dtype("out", out->dtype, RF_TYPES_FLOAT));
    RFI_TRY(match_out(table->tensor, ids, out));
    quantized_problem problem = {.action = QUANTIZED_EXPAND,
                                 .plain_type = rfi_type_in(out),
                                 .weight = table->packed,
                                 .rows = rfi_rows_of(out->ndim - 1, out->shape),
                                 .plain = rfi_operand_of(out, out->ndim - 1),
                                 .ids = rfi_operand_of(ids, out->ndim - 1)};
    if (!ids)
        RFI_TRY(match_id(args->ids, table->packed.rows, &problem.first_row));
    return rfi_run_quantized(call, &problem);
}

rf_status rf_gather_rows(const rf_gather_rows_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_gather_rows_operation, args, exec));
    rfi_weight given;
    RFI_TRY(rfi_match_weight("table", args->table, "quantized", &args->quantized, false, &given));
    if (!args->table)
        return expand_rows(&call, args, &given);
    const rf_tensor *table = args->table, *ids = rfi_tensor_of_scalar(args->ids);
    RFI_TRY(rfi_check_dimensions("table", table, 1, RF_MAX_DIMS));
    RFI_TRY(rfi_check_like("out", args->out, "table", table));
    RFI_TRY(match_out(table, ids, args->out));

    int32_t id_dims = ids ? ids->ndim : 0;
    gather_problem problem = {.map = rfi_copy_map(table, 1, args->out, id_dims),
                              .items = rfi_rows_of(id_dims, args->out->shape),
                              .ids = rfi_operand_of(ids, id_dims),
                              .outs = rfi_operand_of(args->out, id_dims),
                              .table_rows = table->shape[0],
                              .table_step =
                                  table->shape[0] > 1 ? rfi_operand_of(table, 0).step : 0};
    if (!ids)
        RFI_TRY(match_id(args->ids, problem.table_rows, &problem.id));
    rfi_merge_rows(&problem.items, (rfi_operand *[]){&problem.ids, &problem.outs}, 2);
    problem.map.route = MAP_GATHER;
    problem.map.items = problem.items.count;
    return rfi_run_map(&call, &problem.map);
}
