/* rf_attention_merge: a warp for each row and run of features. */
#include "cuda/device/block.h"
#include "cuda/device/kernel.h"
#include "ops/attention/join.h"

#include "constants.h"

KERNEL(JOIN_THREADS, 1)
attention_merge(PARAMETER merge_problem problem, int64_t runs) {
    const join_spec spec = {{SPEC_OUTS, SPEC_LSES, SPEC_OUTS, SPEC_WORK}, SPEC_VECTOR, SPEC_BATCH};
    const rfi_rows *rows = &problem.rows;
    int64_t row = block_number() * warp_count() + warp_index(), run = take_digit(&row, runs);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= rows->count)
        return;
    row_parts parts = {rfi_line_of(rows, &problem.outs, row, 0), problem.outs_stride,
                       rfi_line_of(rows, &problem.lses, row, 0), problem.parts};
    parts.lses.step = problem.lses_stride;
    join_row(spec, parts, problem.dim, run, rfi_line_of(rows, &problem.out, row, 0),
             rfi_line_of(rows, &problem.lse, row, 0).first);
}
