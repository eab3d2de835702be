#include "core/segments.h"

#include <inttypes.h>

#include "core/tensor.h"

rf_status rfi_match_line(const char *name, const rf_tensor *tensor, int64_t length,
                         rfi_line *line) {
    if (tensor)
        RFI_TRY(rfi_check_shape(name, tensor, 1, &length));
    *line = rfi_whole_line(tensor);
    return RF_OK;
}

rf_status rfi_match_elements(const char *name, const rf_tensor *tensor, const rf_tensor *x,
                             rfi_operand *operand) {
    if (tensor)
        RFI_TRY(rfi_check_shape(name, tensor, x->ndim, x->shape));
    *operand = rfi_operand_of(tensor, x->ndim - 1);
    return RF_OK;
}

rf_status rfi_match_rows(const char *name, const rf_tensor *tensor, const rfi_rows *rows,
                         const int64_t *width, rfi_operand *operand) {
    if (tensor) {
        int64_t shape[RFI_MAX_ROW_DIMS + 1];
        memcpy(shape, rows->extent, sizeof rows->extent);
        shape[rows->dims] = width ? *width : 0;
        RFI_TRY(rfi_check_shape(name, tensor, rows->dims + (width != NULL), shape));
    }
    *operand = rfi_operand_of(tensor, rows->dims);
    return RF_OK;
}

rf_status rfi_match_offsets(const char *name, const rf_tensor *offsets, int64_t *count) {
    RFI_TRY(rfi_check_dimensions(name, offsets, 1, 1));
    if (offsets->shape[0] == 0)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have at least 1 entry, got 0", name);
    *count = offsets->shape[0] - 1;
    return RF_OK;
}

static rf_status match_offsets(const rf_tensor *x, const rf_tensor *offsets, rfi_rows *rows) {
    if (x->ndim != 1)
        return RFI_FAIL(RF_ERROR_VALUE, "x must have 1 dimension with offsets, got %d", x->ndim);
    int64_t count;
    RFI_TRY(rfi_match_offsets("offsets", offsets, &count));
    *rows = rfi_rows_of(1, &count);
    return RF_OK;
}

rf_status rfi_match_segments(bool indexed, const rf_tensor *x, const rf_tensor *offsets,
                             const rf_tensor *starts, const rf_tensor *lengths,
                             rfi_segments *segments) {
    RFI_TRY(rfi_check_dimensions("x", x, 1, RF_MAX_DIMS));
    if (offsets && (starts || lengths))
        return RFI_FAIL(RF_ERROR_VALUE, "%s must not be given with offsets, got both",
                        starts ? "starts" : "lengths");
    segments->row_length = x->shape[x->ndim - 1];
    segments->windowed = offsets || starts || lengths;
    if (!segments->windowed && segments->row_length > rfi_longest_segment(indexed))
        return RFI_FAIL(RF_ERROR_VALUE, "x must have rows of under 2^31 elements, got %" PRId64,
                        segments->row_length);

    if (offsets)
        RFI_TRY(match_offsets(x, offsets, &segments->rows));
    else
        segments->rows = rfi_rows_of(x->ndim - 1, x->shape);
    segments->offsets = rfi_whole_line(offsets);
    RFI_TRY(rfi_match_rows("starts", starts, &segments->rows, NULL, &segments->starts));
    return rfi_match_rows("lengths", lengths, &segments->rows, NULL, &segments->lengths);
}
