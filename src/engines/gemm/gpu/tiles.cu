/* The general main loop, for any types, views and groups. A block stages a K block of its tile's
 * rows in shared memory, in the type in which they are multiplied, while the next is on its way to
 * registers. Each warp accumulates 32 x 32 of the tile, on the tensor cores if the types allow. */
#include "cuda/device/unaligned.cuh"
#include "engines/gemm/gpu/epilogue.cuh"
#include "engines/gemm/gpu/epilogues/filter.cuh"
#include "engines/gemm/gpu/formats/weights.cuh"
#include "engines/gemm/gpu/tile_scheduler.cuh"

enum {
    K_VECTORS = GEMM_TILE_BLOCK_K_BYTES / VECTOR_BYTES,
    ROWS_AT_ONCE = GEMM_TILE_THREADS / K_VECTORS,
    A_LOADS = GEMM_TILE_ROWS / ROWS_AT_ONCE,
    B_LOADS = GEMM_TILE_COLUMNS / ROWS_AT_ONCE,
    WARP_SIDE = 32,
    WARPS_ACROSS = GEMM_TILE_COLUMNS / WARP_SIDE,
    ACROSS = WARP_SIDE / GEMM_FRAGMENT_COLUMNS, /* a warp's fragments */
    DOWN = WARP_SIDE / GEMM_FRAGMENT_ROWS,
};

/* A thread loads from rows of a or b that are ROWS_AT_ONCE apart in the tile, while `rows` are
 * left. */
typedef struct source {
    const gemm_matrix *matrix;
    char *first;
    int32_t rows;
    int32_t apart; /* In the matrix, they lie this many rows apart. */
} source;

RFI_INLINE source open_source(const gemm_matrix *matrix, int64_t row, int64_t rows, int32_t apart) {
    return {matrix, matrix->first + row * matrix->row_stride,
            (int32_t)rfi_min(rows, GEMM_TILE_COLUMNS), apart};
}

/* A thread has only two rows of a, so even gathered ones lie at one distance. */
RFI_INLINE source open_a(gemm_spec spec, const tile *part) {
    static_assert(A_LOADS == 2, "a source has one distance");
    const gemm_group *group = &part->group;
    int64_t row = part->row + threadIdx.x / K_VECTORS, last = group->rows - 1;
    if (spec.form != GEMM_TO_EXPERTS)
        return open_source(&group->a, row, group->rows - row, ROWS_AT_ONCE);
    int64_t first = gemm_a_index(spec, group, rfi_min(row, last));
    return open_source(&group->a, first, group->rows - row,
                       gemm_a_index(spec, group, rfi_min(row + ROWS_AT_ONCE, last)) - first);
}

/* A gated weight's rows advance half as fast as the columns. */
RFI_INLINE source open_b(gemm_spec spec, const tile *part) {
    const gemm_group *group = &part->group;
    int64_t column = part->column + threadIdx.x / K_VECTORS;
    if (spec.epilogue != GEMM_EPILOGUE_GATE)
        return open_source(&group->b, column, group->columns - column, ROWS_AT_ONCE);
    int64_t gate = column / (2 * GEMM_GATE_RUN) * GEMM_GATE_RUN + column % GEMM_GATE_RUN;
    return open_source(&group->b, gemm_weight_row(spec, group, GEMM_GATE_RUN, column),
                       2 * (group->gates - gate), ROWS_AT_ONCE / 2);
}

/* Loads `count` elements from `at` in each of the source's rows, with zeros outside the matrix. */
RFI_INLINE void load_k_block(rfi_type type, int32_t count, const source *from, int64_t at,
                             int64_t k, int32_t loads, pack *into) {
    int32_t size = rfi_size_of(type), present = (int32_t)rfi_clamp(k - at, 0, count);
    const char *first = from->first + at * from->matrix->step;
    int64_t apart = from->apart * from->matrix->row_stride;
    bool is_whole = gemm_is_aligned(type, *from->matrix) && present == count;
#pragma unroll
    for (int32_t i = 0; i < loads; i++) {
        into[i] = {};
        load_pack_if(is_whole && i * ROWS_AT_ONCE < from->rows, size, count, first + i * apart,
                     &into[i]);
    }
    if (is_whole || present == 0)
        return;
#pragma unroll
    for (int32_t i = 0; i < loads; i++)
        into[i] = gather_pack(size, count, {(char *)first + i * apart, from->matrix->step}, 0,
                              i * ROWS_AT_ONCE < from->rows ? present : 0);
}

/* A packed weight's rows are aligned, and padded. */
RFI_INLINE void load_weights(gemm_spec spec, int32_t count, const source *from, int64_t at,
                             int64_t k, pack *into) {
    if (!spec.packed.format)
        return load_k_block(spec.b, count, from, at, k, B_LOADS, into);
    const char *first = from->first + held_offset(spec, (uint32_t)at);
#pragma unroll
    for (int32_t i = 0; i < B_LOADS; i++) {
        into[i] = {};
        load_pack_if(at < k && i * ROWS_AT_ONCE < from->rows, rfi_size_of(held_type(spec)), count,
                     first + i * from->apart * from->matrix->row_stride, &into[i]);
    }
}

RFI_INLINE void load_tile_scales(gemm_spec spec, const gemm_problem *problem, const tile *part,
                                 int64_t at, block_scale *scales) {
#pragma unroll
    for (int32_t i = 0; i < B_LOADS; i++) {
        int64_t column = part->column + threadIdx.x / K_VECTORS + i * ROWS_AT_ONCE;
        scales[i] = load_scale(spec, scales_of_column(spec, problem, &part->group, column),
                               (uint32_t)at, (uint32_t)part->group.k);
    }
}

/* Converts what was loaded of a, or with their `scales` of the weight's columns from `column` on,
 * and stores it in shared memory. */
RFI_INLINE void stage_k_block(gemm_spec spec, const block_scale *scales, uint32_t column,
                              rfi_type staged, int32_t loads, const pack *from, char *rows) {
    int32_t size = rfi_size_of(staged), count = per_vector(size);
    rows += threadIdx.x / K_VECTORS * GEMM_TILE_STRIDE + threadIdx.x % K_VECTORS * VECTOR_BYTES;
#pragma unroll
    for (int32_t i = 0; i < loads; i++) {
        pack cast = {};
#pragma unroll
        for (int32_t at = 0; at < (size == 2 ? count / 2 : count); at++) {
            if (size == 2)
                cast.words[at] =
                    scales ? weight_pair(spec, &from[i], at, column, scales[i]) : from[i].words[at];
            else
                put_in_words(size, cast.words, at,
                             scales ? weight_real(spec, &from[i], at, column, scales[i])
                                    : real_in(spec.a, spec.work, &from[i], at));
        }
        store_pack(size, count, rows + i * ROWS_AT_ONCE * GEMM_TILE_STRIDE, &cast);
    }
}

RFI_INLINE void multiply_on_tensor_cores(rfi_type type, const char *a, const char *b,
                                         float (*accumulators)[DOWN][4]) {
#pragma unroll
    for (int32_t offset = 0; offset < GEMM_TILE_BLOCK_K_BYTES; offset += 2 * VECTOR_BYTES) {
        uint4 tall[ACROSS];
#pragma unroll
        for (int32_t i = 0; i < ACROSS; i++)
            tall[i] = ldmatrix_16x16(b + 16 * i * GEMM_TILE_STRIDE + offset, GEMM_TILE_STRIDE);
#pragma unroll
        for (int32_t down = 0; down < DOWN; down += 2) {
            uint4 two = ldmatrix_16x16(a + 8 * down * GEMM_TILE_STRIDE + offset, GEMM_TILE_STRIDE);
#pragma unroll
            for (int32_t i = 0; i < ACROSS; i++) {
                mma(type, tall[i], {two.x, two.z}, accumulators[i][down]);
                mma(type, tall[i], {two.y, two.w}, accumulators[i][down + 1]);
            }
        }
    }
}

RFI_INLINE void multiply_in_lanes(rfi_type work, const char *a, const char *b,
                                  fragment (*accumulators)[DOWN]) {
    int32_t size = rfi_size_of(work);
    a += 2 * pair_in_row() * GEMM_TILE_STRIDE;
    b += row_in_block() * GEMM_TILE_STRIDE;
    RFI_ROLLED
    for (int32_t offset = 0; offset < GEMM_TILE_BLOCK_K_BYTES; offset += VECTOR_BYTES) {
        vector columns[2 * ACROSS];
#pragma unroll
        for (int32_t i = 0; i < 2 * ACROSS; i++)
            columns[i] = *(const vector *)(b + 8 * i * GEMM_TILE_STRIDE + offset);
#pragma unroll
        for (int32_t row = 0; row < 2 * DOWN; row++) {
            vector mine =
                *(const vector *)(a + (row / 2 * 8 + row % 2) * GEMM_TILE_STRIDE + offset);
#pragma unroll
            for (int32_t i = 0; i < 2 * ACROSS * (int32_t)per_vector(size); i++) {
                int32_t column = i % (2 * ACROSS), at = i / (2 * ACROSS);
                uint64_t *sum =
                    &accumulators[column / 2][row / 2].accumulators[column % 2 * 2 + row % 2];
                *sum = rfi_multiply_add(work, vector_element(size, &mine, at),
                                        vector_element(size, &columns[column], at), *sum);
            }
        }
    }
}

/* A warp holds its accumulators in one of two forms. */
typedef struct warp_sums {
    float of_cores[ACROSS][DOWN][4];
    fragment of_lanes[ACROSS][DOWN];
} warp_sums;

/* Adds the accumulators to the totals, and leaves zeros for the next chunk. If there is `room`, the
 * totals wait there between chunks. */
RFI_INLINE void end_chunk(gemm_spec spec, bool has_room, float4 *room, bool is_first,
                          warp_sums *chunk, fragment (*totals)[DOWN]) {
#pragma unroll
    for (int32_t i = 0; i < ACROSS * DOWN; i++, room += GEMM_TILE_THREADS) {
        fragment *total = &totals[i / DOWN][i % DOWN];
        fragment added = gemm_fits_tensor_cores(spec, RFI_ARCH)
                             ? fragment_of(chunk->of_cores[i / DOWN][i % DOWN])
                             : chunk->of_lanes[i / DOWN][i % DOWN];
        if (has_room) {
            float4 kept = is_first ? float4{} : *room;
            *total = fragment_of(&kept.x);
        }
        uint64_t *sums = total->accumulators;
#pragma unroll
        for (int32_t at = 0; at < 4; at++)
            sums[at] = rfi_add(spec.work, sums[at], added.accumulators[at]);
        if (has_room)
            *room = {rfi_as_float(sums[0]), rfi_as_float(sums[1]), rfi_as_float(sums[2]),
                     rfi_as_float(sums[3])};
    }
    *chunk = {};
}

/* The block's first threads have the squares of one row of a each. */
RFI_INLINE void filter_tile(gemm_spec spec, const gemm_filter *filter, const tile *part,
                            uint32_t row, uint32_t column, row_sums squares,
                            const warp_sums *sums) {
    __shared__ __align__(8) uint32_t measures[GEMM_TILE_ROWS];
    if (threadIdx.x < GEMM_TILE_ROWS)
        measures[threadIdx.x] = measure_of(
            spec, filter, squares, load_common_mask(filter, &part->group, part->row + threadIdx.x));
    __syncthreads();
#pragma unroll
    for (int32_t across = 0; across < ACROSS; across++) {
        lane_gates gates = load_gates(filter, &part->group,
                                      part->column + column + across * GEMM_FRAGMENT_COLUMNS, 0);
        passing_rows passing = compare_with_gates(spec.work, &gates, part->row + row, WARP_SIDE,
                                                  sums->of_cores[across][0], measures + row);
        reserve_slots(filter, &gates, 0, measures + row, true, &passing);
        list_rows(filter, &passing);
    }
}

/* `folds` is a constant, which says whether K has several chunks. */
RFI_INLINE void multiply_tile(gemm_spec spec, const gemm_problem *problem,
                              const rfi_context *context, bool folds, int64_t chunk_k,
                              const tile *part) {
    extern __shared__ __align__(VECTOR_BYTES) char staged_rows[];
    char *a_rows = staged_rows, *b_rows = staged_rows + GEMM_TILE_ROWS * GEMM_TILE_STRIDE;
    const bool on_tensor_cores = gemm_fits_tensor_cores(spec, RFI_ARCH);
    const rfi_type staged = on_tensor_cores ? spec.a : spec.work;
    const int32_t count = per_vector(rfi_size_of(staged)), block_k = K_VECTORS * count;
    const gemm_group *group = &part->group;
    source a = open_a(spec, part), b = open_b(spec, part);
    uint32_t row = warp_index() / WARPS_ACROSS * WARP_SIDE,
             column = warp_index() % WARPS_ACROSS * WARP_SIDE;
    const char *my_a = a_rows + row * GEMM_TILE_STRIDE, *my_b = b_rows + column * GEMM_TILE_STRIDE;

    warp_sums chunk = {};
    fragment totals[ACROSS][DOWN] = {};
    const bool has_room = gemm_tile_total_bytes(spec, folds) > 0;
    float4 *room = (float4 *)(staged_rows + GEMM_TILE_STAGED_BYTES) + threadIdx.x;
    const bool filters = spec.epilogue == GEMM_EPILOGUE_FILTER;
    row_sums squares = {};
    int64_t chunk_end = chunk_k;
    RFI_ROLLED
    for (int64_t start = 0; start < group->k + block_k; start += block_k) {
        pack a_loaded[A_LOADS], b_loaded[B_LOADS];
        int64_t at = start + threadIdx.x % K_VECTORS * count;
        load_k_block(spec.a, count, &a, at, group->k, A_LOADS, a_loaded);
        load_weights(spec, count, &b, at, group->k, b_loaded);
        __syncthreads();
        if (start > 0 && on_tensor_cores)
            multiply_on_tensor_cores(staged, my_a, my_b, chunk.of_cores);
        else if (start > 0)
            multiply_in_lanes(staged, my_a, my_b, chunk.of_lanes);
#pragma unroll
        for (int32_t i = 0; i < K_VECTORS; i++)
            if (filters && start > 0 && threadIdx.x < GEMM_TILE_ROWS)
                add_squares(spec, a_rows + threadIdx.x * GEMM_TILE_STRIDE + i * VECTOR_BYTES,
                            &squares);
        if (folds && start == chunk_end) {
            end_chunk(spec, has_room, room, start == chunk_k, &chunk, totals);
            chunk_end += chunk_k;
        }
        block_scale scales[B_LOADS];
        load_tile_scales(spec, problem, part, at, scales);
        __syncthreads();
        stage_k_block(spec, NULL, 0, staged, A_LOADS, a_loaded, a_rows);
        stage_k_block(spec, scales, (uint32_t)at, staged, B_LOADS, b_loaded, b_rows);
    }
    if (filters)
        return filter_tile(spec, &((const gemm_job *)problem)->filter, part, row, column, squares,
                           &chunk);
    end_chunk(spec, has_room, room, false, &chunk, totals);
#pragma unroll
    for (int32_t across = 0; across < ACROSS; across++) {
        epilogue to = begin_epilogue(spec, problem, context, group, part->row + row, WARP_SIDE,
                                     part->column + column + across * GEMM_FRAGMENT_COLUMNS);
#pragma unroll
        for (int32_t down = 0; down < DOWN; down++)
            run_epilogue(spec, &to, down * GEMM_FRAGMENT_ROWS, totals[across][down]);
    }
}

#include "constants.h"

KERNEL(GEMM_TILE_THREADS, SPEC_RESIDENT)
gemm_tiles(PARAMETER gemm_job job, PARAMETER gemm_settings settings,
           PARAMETER rfi_context context) {
    const gemm_spec spec = GEMM_SPEC;
    const tile_shape shape = {GEMM_TILE_ROWS, GEMM_TILE_COLUMNS, settings.takes};
    __shared__ tile current; /* It would take too many registers. */
    __shared__ tile_scheduler schedulers[WARP_SIZE];
    __shared__ bool exists;
    if (warp_index() == 0)
        schedulers[lane_index()] = {};
    wait_for_previous_kernel();
    let_next_kernel_start();
    for (uint32_t round = 0;; round++) {
        if (warp_index() == 0) {
            int64_t number = (int64_t)round * gridDim.x + blockIdx.x;
            tile found;
            bool is_found = find_tile(spec, &job.problem, shape, number, &schedulers[lane_index()],
                                      &found, &context);
            if (lane_index() == 0)
                current = found, exists = is_found;
        }
        __syncthreads();
        if (!exists)
            return;
        multiply_tile(spec, &job.problem, &context, SPEC_FOLDS, settings.order.chunk_k, &current);
        __syncthreads();
    }
}
