/* The segment forms, for host and device: whole rows, windows of rows, and offsets into one row. */
#pragma once

#include "core/fault.h"
#include "core/rows.h"

/* There is one segment per row. With offsets, every row of x is the whole array. */
typedef struct rfi_segments {
    rfi_rows rows;
    int64_t row_length;
    bool windowed; /* whether any of the three below is given */
    rfi_operand offsets, starts, lengths;
} rfi_segments;

typedef struct rfi_window {
    int64_t start;
    uint32_t length; /* at most INT32_MAX */
} rfi_window;

RFI_INLINE rfi_window rfi_window_of(int64_t start, int64_t length) {
    rfi_window window = {start, (uint32_t)length};
    return window;
}

RFI_INLINE rfi_window rfi_bad_window(rfi_fault *fault, int32_t rule, int64_t position,
                                     int64_t value) {
    rfi_set_fault(fault, rule, position, value);
    return rfi_window_of(0, 0);
}

RFI_INLINE rfi_window rfi_window_from_offsets(const rfi_segments *segments, int64_t row,
                                              rfi_fault *fault) {
    const rfi_operand *offsets = &segments->offsets;
    int64_t start = rfi_load_index(offsets->size, offsets->data + row * offsets->step);
    int64_t end = rfi_load_index(offsets->size, offsets->data + (row + 1) * offsets->step);
    if (start < 0 || start > segments->row_length)
        return rfi_bad_window(fault, RFI_FAULT_OFFSET_RANGE, row, start);
    if (end < 0 || end > segments->row_length)
        return rfi_bad_window(fault, RFI_FAULT_OFFSET_RANGE, row + 1, end);
    if (end < start)
        return rfi_bad_window(fault, RFI_FAULT_OFFSET_ORDER, row + 1, end);
    if (end - start > INT32_MAX)
        return rfi_bad_window(fault, RFI_FAULT_OFFSET_GAP, row + 1, end);
    return rfi_window_of(start, end - start);
}

/* The part of its row that a segment covers. Bad index data sets `fault` and gives an empty one. */
RFI_INLINE rfi_window rfi_find_window(const rfi_segments *segments, int64_t row, rfi_fault *fault) {
    if (!segments->windowed)
        return rfi_window_of(0, segments->row_length);
    if (segments->offsets.size)
        return rfi_window_from_offsets(segments, row, fault);

    const rfi_rows *rows = &segments->rows;
    int64_t start = segments->starts.size ? rfi_row_index(rows, &segments->starts, row) : 0;
    if (start < 0 || start > segments->row_length)
        return rfi_bad_window(fault, RFI_FAULT_START, row, start);
    int64_t rest = segments->row_length - start;
    if (!segments->lengths.size)
        return rest > INT32_MAX ? rfi_bad_window(fault, RFI_FAULT_START_GAP, row, start)
                                : rfi_window_of(start, rest);
    int64_t length = rfi_row_index(rows, &segments->lengths, row);
    if (length < 0 || length > rfi_min(rest, INT32_MAX))
        return rfi_bad_window(fault, RFI_FAULT_LENGTH, row, length);
    return rfi_window_of(start, length);
}

#ifndef __CUDACC_RTC__
/* Checks the shapes of a segment form against x, and fills in `segments`, whose rows are not yet
 * merged. The three index tensors may be NULL. */
rf_status rfi_match_segments(const rf_tensor *x, const rf_tensor *offsets, const rf_tensor *starts,
                             const rf_tensor *lengths, rfi_segments *segments);

/* Checks an optional tensor with one entry for each element of x, and makes its operand. */
rf_status rfi_match_elements(const char *name, const rf_tensor *tensor, const rf_tensor *x,
                             rfi_operand *operand);

/* The same for one entry for each segment, or `*width` of them. */
rf_status rfi_match_rows(const char *name, const rf_tensor *tensor, const rfi_rows *rows,
                         const int64_t *width, rfi_operand *operand);
#endif
