/* The launches of rf_linear_argmax: a product whose epilogue leaves each fragment's winners in the
 * workspace, and the fold that joins them. */
#include "engines/fold/rows/rows.h"
#include "ops/gemm/gemm.h"

rf_status rfi_plan_linear_argmax(const void *untyped, const rfi_gpu_facts *gpu,
                                 const char *strategy, rfi_gpu_plan *plan) {
    gemm_job products = *(const gemm_job *)untyped;
    join_problem join = {.rows = products.ranking,
                         .parts =
                             rfi_divide_up(products.problem.whole.columns, GEMM_FRAGMENT_COLUMNS),
                         .part_length = GEMM_FRAGMENT_COLUMNS};
    int64_t rows = join.rows.segments.rows.count;
    join.rows.x.data = rfi_add_operand(plan, rows * join.parts * (int64_t)sizeof(partial));
    products.problem.winners = (partial *)join.rows.x.data;
    RFI_TRY(rfi_add_subplan(plan, rfi_plan_gemm, &products, sizeof products, gpu, strategy));
    return rows ? rfi_add_subplan(plan, rfi_plan_join, &join, sizeof join, gpu, NULL) : RF_OK;
}
