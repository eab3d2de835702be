/* A few rows of a: a block reads 16 rows of b straight into registers, and its warps share out the
 * depth. Four lanes read a row together, each a run of neighbouring elements. That is not the order
 * that the tensor cores expect, but a sum does not mind, so long as a is read in the same one. */
#include "ops/gemm/device.h"

typedef struct stream {
    gemm_spec spec;
    int32_t rows, run; /* constants */
    const gemm_group *group;
    int64_t row;
    rfi_line b[2];  /* from this lane's first element */
    int64_t first;  /* that element */
    int64_t length; /* from there to the end of its warp's share */
} stream;

RFI_INLINE pack load_b(const stream *from, int32_t half, int64_t at) {
    return load_reals_if(at < from->length, from->spec.b, from->run, from->b[half], at);
}

RFI_INLINE pack load_a(const stream *from, int32_t row, int64_t at) {
    rfi_line line = gemm_row(from->spec.a, from->group->a, from->row + row, from->first);
    return load_reals_if(at < from->length && from->row + row < from->group->rows, from->spec.a,
                         from->run, line, at);
}

RFI_INLINE void sum_on_tensor_cores(const stream *from, fragment *results) {
    const gemm_spec spec = from->spec;
    const int32_t fragments = from->rows / GEMM_FRAGMENT_ROWS, step = 4 * from->run;
    const int32_t in_flight = fragments == 1 && spec.b == spec.a ? 4 : 2;
    float sums[2][4] = {};
    RFI_ROLLED
    for (int64_t at = 0; __any_sync(ALL_LANES, at < from->length); at += in_flight * step) {
        pack b[4][2], a[4][2];
#pragma unroll
        for (int32_t i = 0; i < 2 * in_flight; i++)
            b[i / 2][i % 2] = load_b(from, i % 2, at + i / 2 * step);
#pragma unroll
        for (int32_t i = 0; i < fragments * in_flight; i++)
            a[i / fragments][i % fragments] =
                load_a(from, i % fragments * GEMM_FRAGMENT_ROWS + row_in_block(),
                       at + i / fragments * step);
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
#pragma unroll
            for (int32_t pair = 0; pair < from->run / 2; pair += 2) {
                uint4 tall = {pair_as(spec.b, spec.a, &b[i][0], pair),
                              pair_as(spec.b, spec.a, &b[i][1], pair),
                              pair_as(spec.b, spec.a, &b[i][0], pair + 1),
                              pair_as(spec.b, spec.a, &b[i][1], pair + 1)};
#pragma unroll
                for (int32_t f = 0; f < fragments; f++)
                    multiply_in_warp(spec.a, tall, {a[i][f].words[pair], a[i][f].words[pair + 1]},
                                     sums[f]);
            }
        }
    }
    results[0] = fragment_of(sums[0]);
    results[1] = fragment_of(sums[1]);
}

/* `sums` has the two columns of each row. */
RFI_INLINE void add_runs(const stream *from, const pack *b, int64_t at, uint64_t *sums) {
    const gemm_spec spec = from->spec;
#pragma unroll
    for (int32_t row = 0; row < from->rows; row++) {
        pack a = load_a(from, row, at);
#pragma unroll
        for (int32_t i = 0; i < 2 * from->run; i++)
            sums[2 * row + i % 2] = rfi_multiply_add(
                spec.work, real_in(spec.a, spec.work, &a, i / 2),
                real_in(spec.b, spec.work, &b[i % 2], i / 2), sums[2 * row + i % 2]);
    }
}

RFI_INLINE fragment sum_in_lanes(const stream *from) {
    const int32_t step = 4 * from->run, in_flight = from->rows > 1 ? 1 : from->run > 1 ? 4 : 8;
    uint64_t sums[2 * GEMM_FRAGMENT_ROWS] = {};
    RFI_ROLLED
    for (int64_t at = 0; at < from->length; at += in_flight * step) {
        pack b[8][2];
#pragma unroll
        for (int32_t i = 0; i < 2 * in_flight; i++)
            b[i / 2][i % 2] = load_b(from, i % 2, at + i / 2 * step);
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++)
            add_runs(from, b[i], at + i * step, sums);
    }
    sum_each_over_lanes(from->spec.work, 2 * from->rows, sums, 4);
    fragment mine = {};
#pragma unroll
    for (int32_t i = 0; i < 2 * from->rows; i++) {
        uint64_t *sum = &mine.sums[i % 2 * 2 + i / 2 % 2];
        *sum = i / 4 == pair_in_row() ? sums[i] : *sum;
    }
    return mine;
}

/* Shares are whole pairs of steps, which keeps a cache line to one warp. */
RFI_INLINE void take_share(stream *mine, int64_t column) {
    const gemm_group *group = mine->group;
    int64_t pairs = rfi_divide_up(group->depth, 8 * mine->run);
    int64_t share = 8 * mine->run * rfi_divide_up(pairs, warp_count());
    mine->first = warp_index() * share + pair_in_row() * mine->run;
    mine->length = rfi_min((warp_index() + 1) * share, group->depth) - mine->first;
#pragma unroll
    for (int32_t half = 0; half < 2; half++)
        mine->b[half] =
            gemm_row(mine->spec.b, group->b,
                     rfi_min(column + row_in_block() + 8 * half, group->columns - 1), mine->first);
}

/* L2 is coherent, so this is safe while the previous kernel still runs. */
RFI_INLINE void prefetch_share(const stream *mine, uint32_t bytes) {
    enum { LINE_BYTES = 128 };
    int32_t size = rfi_size_of(mine->spec.b);
    int32_t end = (int32_t)rfi_clamp(mine->length * size, 0, bytes);
    RFI_ROLLED
    for (int32_t offset = pair_in_row() * LINE_BYTES; offset < end; offset += 4 * LINE_BYTES) {
        prefetch_line(mine->b[0].first + offset);
        prefetch_line(mine->b[1].first + offset);
    }
}

RFI_INLINE char *shared_sum(rfi_type work, int32_t fragments, uint32_t warp, uint32_t number,
                            int32_t i) {
    extern __shared__ __align__(8) char of_warps[];
    return of_warps +
           (((warp * fragments + number) * 4 + i) * WARP_SIZE + lane_index()) * rfi_size_of(work);
}

RFI_INLINE fragment add_warps(rfi_type work, int32_t fragments, uint32_t number) {
    fragment total = {};
    for (uint32_t warp = 0; warp < warp_count(); warp++)
#pragma unroll
        for (int32_t i = 0; i < 4; i++)
            total.sums[i] = rfi_add(
                work, total.sums[i],
                rfi_load_bits(rfi_size_of(work), shared_sum(work, fragments, warp, number, i)));
    return total;
}

#include "constants.h"

/* With sums in the lanes it needs more registers than two whole blocks leave. */
static const bool MAY_SHARE = SPEC_ALIGNED && SPEC_ROWS > 1 &&
                              SPEC_WORK == RFI_FLOAT32 &&SPEC_A == SPEC_B &&
                              (SPEC_A == RFI_FLOAT16 || (SPEC_A == RFI_BFLOAT16 && RFI_ARCH >= 80));

KERNEL(GEMM_STREAM_MOST_WARPS *WARP_SIZE, MAY_SHARE ? 2 : 1)
gemm_stream(PARAMETER gemm_problem problem, PARAMETER gemm_settings settings,
            PARAMETER rfi_context context) {
    const gemm_spec spec = GEMM_SPEC;
    const int32_t fragments = SPEC_ROWS > GEMM_FRAGMENT_ROWS ? 2 : 1;
    int64_t number = block_number();
    int64_t row = SPEC_ROWS * take_digit(&number, rfi_divide_up(problem.whole.rows, SPEC_ROWS));
    int64_t column =
        GEMM_FRAGMENT_COLUMNS *
        take_digit(&number, rfi_divide_up(problem.whole.columns, GEMM_FRAGMENT_COLUMNS));
    gemm_group group = gemm_batch_group(&problem, number);
    stream mine = {spec, SPEC_ROWS, gemm_stream_run(spec, SPEC_ALIGNED), &group, row};
    take_share(&mine, column);
    if (SPEC_ALIGNED)
        prefetch_share(&mine, settings.ahead);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (number >= problem.groups)
        return;

    fragment sums[2];
    if (SPEC_ALIGNED && gemm_fits_tensor_cores(spec, RFI_ARCH))
        sum_on_tensor_cores(&mine, sums);
    else
        sums[0] = sum_in_lanes(&mine);
#pragma unroll
    for (int32_t i = 0; i < 4 * fragments; i++)
        rfi_store_bits(rfi_size_of(spec.work),
                       shared_sum(spec.work, fragments, warp_index(), i / 4, i % 4),
                       sums[i / 4].sums[i % 4]);
    outlet to = open_outlet(spec, &problem, &group, column);
    __syncthreads();
    RFI_ROLLED
    for (uint32_t f = warp_index(); f < fragments; f += warp_count())
        finish_fragment(spec, &group, &to, row + f * GEMM_FRAGMENT_ROWS,
                        add_warps(spec.work, fragments, f), &context);
}
