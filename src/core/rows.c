#include "core/rows.h"

#include "core/tensor.h"

rfi_rows rfi_rows_of(int32_t ndim, const int64_t *shape) {
    rfi_rows rows = {.count = 1, .dims = ndim};
    for (int32_t dim = 0; dim < ndim; dim++) {
        rows.extent[dim] = shape[dim];
        rows.count *= shape[dim];
    }
    return rows;
}

/* An empty tensor may have no data, yet kernels work out where its rows would be, and host C allows
 * no arithmetic on NULL. */
static char *origin_of(const rf_tensor *tensor) {
    static _Alignas(256) char nowhere[1];
    return tensor->data || rfi_device_of(tensor).type != RF_CPU ? rfi_first_byte(tensor) : nowhere;
}

rfi_operand rfi_operand_of(const rf_tensor *tensor, int32_t row_dims) {
    rfi_operand operand = {0};
    if (!tensor)
        return operand;
    operand.data = origin_of(tensor);
    operand.size = rfi_element_size(tensor);
    operand.step = operand.size * (row_dims < tensor->ndim ? rfi_stride(tensor, row_dims) : 1);
    for (int32_t dim = 0; dim < row_dims; dim++)
        operand.row_stride[dim] = operand.size * rfi_stride(tensor, dim);
    return operand;
}

rfi_line rfi_whole_line(const rf_tensor *tensor) {
    rfi_operand operand = rfi_operand_of(tensor, 0);
    return (rfi_line){operand.data, operand.step, operand.size};
}

uint64_t rfi_offsets_of(const rfi_rows *rows, const rfi_operand *operand) {
    uint64_t offsets = (uintptr_t)operand->data;
    for (int32_t dim = 0; dim < rows->dims; dim++)
        offsets |= (uint64_t)operand->row_stride[dim];
    return offsets;
}

void rfi_merge_rows(rfi_rows *rows, rfi_operand *const *operands, int32_t operand_count) {
    int32_t kept = 0;
    for (int32_t dim = 0; dim < rows->dims; dim++) {
        int64_t extent = rows->extent[dim];
        if (extent == 1)
            continue;
        bool merges = kept > 0;
        for (int32_t i = 0; merges && i < operand_count; i++)
            merges = operands[i]->row_stride[kept - 1] == operands[i]->row_stride[dim] * extent;
        kept += !merges;
        rows->extent[kept - 1] = merges ? rows->extent[kept - 1] * extent : extent;
        for (int32_t i = 0; i < operand_count; i++)
            operands[i]->row_stride[kept - 1] = operands[i]->row_stride[dim];
    }
    rows->dims = kept;
}
