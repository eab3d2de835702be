/* Conversions of a quantised weight on the CPU, where a task takes whole rows. Nothing is written
 * until every item has been inspected. */
#include "engines/quantized/items.h"

#include <stdlib.h>

#include "cpu/pool.h"
#include "engines/quantized/quantized.h"

enum { UNIT_COST = 8 * PACKED_UNIT }; /* in elements added */

typedef struct job {
    const quantized_problem *problem;
    int64_t rows_per_task;
    rfi_fault *faults; /* each task's first */
    uint32_t *least_scales;
    bool converts;
} job;

RFI_INLINE void take_rows_as(rfi_type plain, const job *work, int64_t task) {
    const quantized_problem *problem = work->problem;
    quantized_spec spec = {problem->weight.spec, problem->action, plain};
    int64_t first = task * work->rows_per_task, units = quantized_units(problem);
    for (int64_t row = first; row < rfi_min(first + work->rows_per_task, problem->rows.count);
         row++)
        for (int64_t unit = 0; unit < units && !work->faults[task].rule; unit++) {
            item own = item_at(problem, row, unit);
            if (work->converts)
                convert_item(spec, problem, &own, work->least_scales);
            else
                inspect_item(spec, problem, &own, work->least_scales, &work->faults[task]);
        }
}

/* The commonest types have loops of their own. */
static void take_rows(void *context, int64_t task, int32_t worker) {
    (void)worker;
    const job *work = context;
    if (work->problem->plain_type == RFI_BFLOAT16)
        take_rows_as(RFI_BFLOAT16, work, task);
    else if (work->problem->plain_type == RFI_FLOAT32)
        take_rows_as(RFI_FLOAT32, work, task);
    else
        take_rows_as(work->problem->plain_type, work, task);
}

static rf_status run_stages(job *work, int32_t threads, int64_t tasks) {
    rfi_parallel_for(threads, tasks, take_rows, work);
    for (int64_t task = 0; task < tasks; task++)
        if (work->faults[task].rule)
            return rfi_refuse_fault(&quantized_faults, work->faults[task], "");
    work->converts = true;
    rfi_parallel_for(threads, tasks, take_rows, work);
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_quantized_on_cpu)(const rfi_call *call, const void *untyped) {
    const quantized_problem *problem = untyped;
    job work = {.problem = problem,
                .rows_per_task =
                    rfi_units_per_task(problem->rows.count, UNIT_COST * quantized_units(problem))};
    int64_t tasks = rfi_divide_up(problem->rows.count, work.rows_per_task);
    int32_t threads = (int32_t)rfi_min(rfi_thread_count(call->exec->threads), tasks);
    if (!rfi_announce_cpu_plan(call, tasks ? "items" : "none", threads) || tasks == 0)
        return RF_OK;
    int64_t bytes = tasks * (int64_t)sizeof(rfi_fault) + quantized_scratch_bytes(problem);
    char *scratch;
    RFI_TRY(rfi_allocate_scratch(bytes, &scratch));
    work.faults = memset(scratch, 0, (size_t)bytes);
    work.least_scales = (uint32_t *)(work.faults + tasks);
    rf_status status = run_stages(&work, threads, tasks);
    free(scratch);
    return status;
}
