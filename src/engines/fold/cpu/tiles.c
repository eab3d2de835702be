/* This file chooses the loop that folds a chunk of elements, by its operator and type. */
#include "engines/fold/cpu/tiles.h"
#include "engines/fold/cpu/across.h"
#include "engines/fold/cpu/along.h"

/* A request is for either of the two folds, so that both go through one dispatch. */
typedef struct request {
    along_request along;
    rfi_row_batch across;
    const rfi_column_accumulators *totals;
} request;

RFI_INLINE void serve(rfi_op op, rfi_type work, const request *job) {
    if (job->totals)
        fold_across(op, work, job->across, *job->totals);
    else
        fold_along(op, work, work, job->along);
}

RFI_INLINE void serve_any_type(rfi_op op, rfi_type type, const request *job) {
    bool is_ordered = rfi_selects(op), is_bitwise = op > RFI_OP_SUM;
    if (type == RFI_FLOAT32 && !is_bitwise)
        serve(op, RFI_FLOAT32, job);
    else if (type == RFI_BFLOAT16 && !is_bitwise)
        fold_along(op, RFI_BFLOAT16, RFI_FLOAT32, job->along);
    else if (type == RFI_FLOAT16 && !is_bitwise)
        fold_along(op, RFI_FLOAT16, RFI_FLOAT32, job->along);
    else if (type == RFI_FLOAT64 && !is_bitwise)
        serve(op, RFI_FLOAT64, job);
    else if (type == RFI_INT32 && is_ordered)
        serve(op, RFI_INT32, job);
    else if (type == RFI_INT64 && is_ordered)
        serve(op, RFI_INT64, job);
    else if (rfi_size_of(type) == 4)
        serve(op, RFI_UINT32, job);
    else
        serve(op, RFI_UINT64, job);
}

RFI_INLINE void serve_any(rfi_op op, rfi_type type, const request *job) {
    if (op == RFI_OP_MAX)
        serve_any_type(RFI_OP_MAX, type, job);
    else if (op == RFI_OP_MIN)
        serve_any_type(RFI_OP_MIN, type, job);
    else if (op == RFI_OP_SUM)
        serve_any_type(RFI_OP_SUM, type, job);
    else if (op == RFI_OP_AND)
        serve_any_type(RFI_OP_AND, type, job);
    else if (op == RFI_OP_OR)
        serve_any_type(RFI_OP_OR, type, job);
    else
        serve_any_type(RFI_OP_XOR, type, job);
}

void rfi_fold_along(rfi_op op, rfi_type type, const rfi_chunk_rows *rows, char *values,
                    char *positions) {
    serve_any(op, type, &(request){.along = {*rows, values, positions}});
}

void rfi_fold_across(rfi_op op, rfi_type work, const rfi_row_batch *batch,
                     rfi_column_accumulators *totals) {
    serve_any(op, work, &(request){.across = *batch, .totals = totals});
    totals->rows_folded += (uint32_t)batch->count;
    totals->fresh = false;
}
