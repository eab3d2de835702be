/* A warp adds up the bit counts that columns.cu left for the slices of one plane. */
#include "engines/fold/columns/params.h"
#include "engines/fold/gpu/tiling.cuh"

#include "constants.h"

KERNEL(COLUMNS_MAX_THREADS, 1)
fold_total(PARAMETER columns_problem problem, PARAMETER columns_settings settings,
           PARAMETER rfi_context context) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    int64_t plane = block_number() * COLUMNS_TOTAL_WARPS + warp_index();
    if (plane >= problem.planes.count)
        return;
    const uint64_t *slots = plane_totals(&settings, context.workspace, plane);
    uint64_t total = 0;
#pragma unroll
    for (uint32_t first = 0; first < COLUMNS_TOTAL_SLOTS; first += WARP_SIZE)
        total += first + lane_index() < settings.slices ? slots[first + lane_index()] : 0;
#pragma unroll
    for (uint32_t distance = 1; distance < WARP_SIZE; distance *= 2)
        total += swap_with_lane(true, total, distance);
    if (lane_index() == 0)
        rfi_store_bits(rfi_size_of(SPEC_OUT), matrix_at(&problem.planes, &problem.out, plane, 0, 0),
                       rfi_cast(RFI_INT64, SPEC_OUT, total));
}
