/* This is the kernel of rf_attention_merge. A group of lanes takes one run of the features of one
 * row. */
#include "cuda/device/kernel.cuh"
#include "ops/attention/gpu/join.cuh"

#include "constants.h"

KERNEL(MERGE_THREADS, 1)
attention_merge(PARAMETER merge_problem problem, int64_t runs) {
    const join_spec spec = {
        {SPEC_OUTS, SPEC_LSES, SPEC_OUTS, SPEC_WORK}, SPEC_VECTOR, SPEC_BATCH, MERGE_LANES};
    const rfi_rows *rows = &problem.rows;
    int64_t row = (block_number() * MERGE_THREADS + threadIdx.x) / MERGE_LANES;
    int64_t run = divmod(&row, runs);
    /* A spare group still takes part in its warp's shuffles. It works on row 0 and writes
     * nothing. */
    bool is_spare = row >= rows->count;
    row = is_spare ? 0 : row;
    row_parts parts = {rfi_line_of(rows, &problem.outs, row, 0), problem.outs_stride,
                       rfi_line_of(rows, &problem.lses, row, 0), problem.parts};
    parts.lses.step = problem.lses_stride;
    wait_for_previous_kernel();
    let_next_kernel_start();
    join_row(spec, parts, is_spare ? 0 : problem.dim, run, rfi_line_of(rows, &problem.out, row, 0),
             is_spare ? NULL : rfi_line_of(rows, &problem.lse, row, 0).first);
}
