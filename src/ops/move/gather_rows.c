/* rf_gather_rows checks its arguments, and states them as a map. */
#include <inttypes.h>

#include "core/scalar.h"
#include "engines/map/map.h"
#include "ops/move/move.h"
#include "rowfold/move.h"

#define FIELD(member, kind) RFI_FIELD(rf_gather_rows_args, member, kind)
static const rf_field fields[] = {
    {FIELD(table, TENSOR)},
    {FIELD(ids, SCALAR), .types = RF_TYPES_INDEX, .required = true},
    {FIELD(out, TENSOR), .written = true},
};

RFI_DEFINE_OPERATION(gather_rows, fields);

static rf_status match_out(const rf_gather_rows_args *args, const rf_tensor *ids) {
    const rf_tensor *table = args->table;
    int32_t id_dims = ids ? ids->ndim : 0, ndim = id_dims + table->ndim - 1;
    if (ndim > RF_MAX_DIMS)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "ids must have at most %d dimensions for this table, got %d",
                        RF_MAX_DIMS - table->ndim + 1, id_dims);
    int64_t shape[RF_MAX_DIMS];
    for (int32_t dim = 0; dim < ndim; dim++)
        shape[dim] = dim < id_dims ? ids->shape[dim] : table->shape[dim - id_dims + 1];
    RFI_TRY(rfi_check_like("out", args->out, "table", table));
    return rfi_check_shape("out", args->out, ndim, shape);
}

static rf_status match_id(rf_scalar number, gather_problem *problem) {
    RFI_TRY(rfi_element_of("ids", number, RFI_INT64, (uint64_t *)&problem->id));
    if (problem->id >= -1 && problem->id < problem->table_rows)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s, got %" PRId64, rfi_fault_rule(&map_faults, MAP_FAULT_IDS),
                    problem->id);
}

rf_status rf_gather_rows(const rf_gather_rows_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_gather_rows_operation, args, exec));
    const rf_tensor *table = args->table, *ids = rfi_tensor_of_scalar(args->ids);
    RFI_TRY(rfi_check_dimensions("table", table, 1, RF_MAX_DIMS));
    RFI_TRY(match_out(args, ids));

    int32_t id_dims = ids ? ids->ndim : 0;
    gather_problem problem = {.map = rfi_copy_map(table, 1, args->out, id_dims),
                              .items = rfi_rows_of(id_dims, args->out->shape),
                              .ids = rfi_operand_of(ids, id_dims),
                              .outs = rfi_operand_of(args->out, id_dims),
                              .table_rows = table->shape[0],
                              .table_step =
                                  table->shape[0] > 1 ? rfi_operand_of(table, 0).step : 0};
    if (!ids)
        RFI_TRY(match_id(args->ids, &problem));
    rfi_merge_rows(&problem.items, (rfi_operand *[]){&problem.ids, &problem.outs}, 2);
    problem.map.route = MAP_GATHER;
    problem.map.items = problem.items.count;
    return rfi_run_map(&call, &problem.map);
}
