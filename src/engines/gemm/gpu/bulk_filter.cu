/* bulk.cuh's main loop with the filter epilogue. The producer's three idle warps are further
 * consumers of its pipeline. They measure each tile's rows of a, and pass the measures on through a
 * second one. */
#include "engines/gemm/gpu/bulk.cuh"
#include "engines/gemm/gpu/epilogues/filter.cuh"

enum { MEASURERS = 3 * WARP_SIZE, ROWS_EACH = GEMM_FILTER_ROWS / MEASURERS };

typedef struct tile_measures {
    uint32_t of[GEMM_FILTER_ROWS];
    uint8_t has_nan[8]; /* Each measuring warp sets its own. */
} tile_measures;
static_assert(GEMM_FILTER_MEASURED_TILES * sizeof(tile_measures) <= GEMM_FILTER_SCRATCH_BYTES,
              "they fit");

RFI_INLINE tile_measures *measures_in(const bulk_block *self, const pipeline *measures) {
    return (tile_measures *)self->scratch + measures->stage;
}

/* Goes through a tile's stages, and adds up this thread's rows if they are new. */
RFI_INLINE void sum_rows(bulk_block *self, int32_t k_blocks, bool are_new, row_sums *sums) {
    RFI_ROLLED
    for (int32_t k_block = 0; k_block < k_blocks; k_block++, next_stage(&self->place)) {
        const char *rows = current_stage(self) + self->columns * ROW_BYTES;
        consumer_wait(&self->place);
#pragma unroll
        for (int32_t i = 0; are_new && i < 2 * self->steps * ROWS_EACH; i++)
            add_squares(self->spec,
                        rows + swizzled_offset(threadIdx.x - WARP_SIZE, i / ROWS_EACH) +
                            i % ROWS_EACH * MEASURERS * ROW_BYTES,
                        &sums[i % ROWS_EACH]);
        consumer_release(&self->place, self->place.stage);
    }
}

RFI_INLINE void measure(bulk_block *self, const gemm_filter *filter, pipeline *measures) {
    uint32_t first = threadIdx.x - WARP_SIZE, last_row = UINT32_MAX, found[ROWS_EACH];
    for (work_item item; next_work_item(self, &item); next_stage(measures)) {
        bool are_new = item.part.row != last_row, has_nan = false;
        last_row = (uint32_t)item.part.row;
        row_sums sums[ROWS_EACH] = {};
        uint32_t masks[ROWS_EACH];
#pragma unroll
        for (int32_t i = 0; are_new && i < ROWS_EACH; i++)
            masks[i] = load_common_mask(filter, &item.part.group, last_row + first + i * MEASURERS);
        sum_rows(self, item.end_k_block, are_new, sums);
        producer_acquire(measures);
#pragma unroll
        for (int32_t i = 0; i < ROWS_EACH; i++) {
            found[i] = are_new ? measure_of(self->spec, filter, sums[i], masks[i]) : found[i];
            measures_in(self, measures)->of[first + i * MEASURERS] = found[i];
            has_nan |= found[i] == MEASURE_OF_NAN;
        }
        has_nan = __any_sync(ALL_LANES, has_nan);
        if (lane_index() == 0)
            measures_in(self, measures)->has_nan[first / WARP_SIZE] = has_nan;
        mbarrier_arrive(full_barrier(measures));
    }
}

/* A tile's rows are listed only after the next tile's product, by when their slots have arrived. */
RFI_INLINE void consume(bulk_block *self, const gemm_filter *filter, pipeline *measures,
                        uint32_t consumer) {
    passing_rows passing = {};
    float accumulators[GEMM_BULK_MOST_ROWS / 2] = {};
    for (work_item item; next_work_item(self, &item); next_stage(measures)) {
        const tile *part = &item.part;
        lane_gates gates = load_gates(filter, &part->group, warp_column(part), item.fresh_column);
        main_loop(self, consumer, self->rows, item.end_k_block, false, accumulators);
        list_rows(filter, &passing);
        consumer_wait(measures);
        const tile_measures *rows = measures_in(self, measures);
        passing = compare_with_gates(self->spec.work, &gates, part->row, self->rows, accumulators,
                                     rows->of);
        reserve_slots(filter, &gates, item.fresh_row, rows->of,
                      rows->has_nan[0] | rows->has_nan[1] | rows->has_nan[2], &passing);
        consumer_release_alone(measures);
    }
    list_rows(filter, &passing);
}

#include "constants.h"

static const int32_t CONSUMERS = SPEC_COLUMNS / GEMM_BULK_COLUMNS;

KERNEL((1 + CONSUMERS) * WARPGROUP, 1)
gemm_bulk_filter(PARAMETER gemm_job job, PARAMETER gemm_settings settings,
                 PARAMETER rfi_context context, PARAMETER rfi_encoded_tensor_maps maps) {
    extern __shared__ __align__(1024) char memory[]; /* Swizzled matrices need this alignment. */
    __shared__ stage_barriers measure_barriers[GEMM_FILTER_MEASURED_TILES];
    bulk_block self = {GEMM_SPEC, GEMM_FILTER_ROWS, SPEC_COLUMNS, SPEC_CLUSTER, SPEC_STEPS,
                       false,     &job.problem,     &settings,    &context};
    pipeline measures = open_pipeline(measure_barriers, GEMM_FILTER_MEASURED_TILES, MEASURERS,
                                      CONSUMERS * WARPGROUP, 1);
    open_block(&self, &maps, memory, GEMM_FILTER_SCRATCH_BYTES,
               4 * CONSUMERS + MEASURERS / WARP_SIZE);
    if (warp_index() < 4) {
        if (CONSUMERS == 3)
            GIVE_UP_REGISTERS(56);
        if (warp_index() == 0)
            produce(&self, &maps);
        else
            measure(&self, &job.filter, &measures);
    } else {
        if (CONSUMERS == 3)
            TAKE_UP_REGISTERS(152);
        consume(&self, &job.filter, &measures, warp_index() / 4 - 1);
    }
}
