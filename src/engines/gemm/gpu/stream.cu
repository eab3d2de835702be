/* A few rows of a: a block reads 16 rows of b straight into registers, and its warps share out the
 * depth. Four lanes read a row together, each a run of neighbouring elements. That is not the order
 * that the tensor cores expect, but a sum does not mind, so long as a is read in the same one. */
#include "engines/gemm/gpu/epilogue.cuh"

/* Constants. */
typedef struct reading {
    gemm_spec spec;
    int32_t rows, run;
    bool reads_ahead;
} reading;

/* What is left of a lane's share. Past a matrix's end its last row is read again, and not used. */
typedef struct share {
    rfi_line upper, lower; /* two rows of b */
    int64_t start, length;
} share;

RFI_INLINE share take_share(reading how, const gemm_group *group, int64_t column, int64_t each) {
    int64_t start = warp_index() * each + pair_in_row() * how.run, last = group->columns - 1;
    column += row_in_block();
    return {gemm_row(how.spec.b, group->b, rfi_min(column, last), start),
            gemm_row(how.spec.b, group->b, rfi_min(column + 8, last), start), start,
            rfi_min((warp_index() + 1) * each, group->depth) - start};
}

/* Keeps memory busy between two kernels. L2 is coherent, so it is safe before the previous one has
 * ended. More than a line of each row would push out what that one has yet to read. */
RFI_INLINE void prefetch_share(const share *mine) {
    if (pair_in_row() == 0 && mine->length > 0) {
        prefetch_line(mine->upper.first);
        prefetch_line(mine->lower.first);
    }
}

RFI_INLINE rfi_line row_of_a(reading how, const gemm_group *group, int64_t row, int64_t start) {
    return gemm_row(how.spec.a, group->a, rfi_min(row, group->rows - 1), start);
}

/* The run that lies `steps` on. */
RFI_INLINE pack load_run(reading how, rfi_type type, rfi_line line, int32_t steps, int64_t length) {
    int32_t at = 4 * how.run * steps;
    return load_reals_if(at < length, type, how.run, line, at);
}

RFI_INLINE pack load_b(reading how, rfi_line line, int32_t steps, int64_t length) {
    if (how.run * rfi_size_of(how.spec.b) != VECTOR_BYTES)
        return load_run(how, how.spec.b, line, steps, length);
    pack loaded = {};
    stream_vector_if(4 * how.run * steps < length, how.reads_ahead,
                     line.first + 4 * VECTOR_BYTES * steps, &loaded);
    return loaded;
}

RFI_INLINE void advance(reading how, rfi_type type, rfi_line *line, int32_t steps) {
    line->first = pack_in(type, how.run, *line, 4 * how.run * steps);
}

RFI_INLINE void advance_share(reading how, share *mine, int32_t steps) {
    advance(how, how.spec.b, &mine->upper, steps);
    advance(how, how.spec.b, &mine->lower, steps);
    mine->start += 4 * how.run * steps;
    mine->length -= 4 * how.run * steps;
}

RFI_INLINE void multiply_runs(reading how, const pack *upper, const pack *lower, const pack *a,
                              float *sums) {
    rfi_type from = how.spec.b, to = how.spec.a;
#pragma unroll
    for (int32_t pair = 0; pair < how.run / 2; pair += 2)
        multiply_in_warp(to,
                         {pair_as(from, to, upper, pair), pair_as(from, to, lower, pair),
                          pair_as(from, to, upper, pair + 1), pair_as(from, to, lower, pair + 1)},
                         {a->words[pair], a->words[pair + 1]}, sums);
}

RFI_INLINE void sum_on_tensor_cores(reading how, const gemm_group *group, int64_t row, share mine,
                                    fragment *results) {
    const gemm_spec spec = how.spec;
    const bool has_two = how.rows > GEMM_FRAGMENT_ROWS;
    const int32_t in_flight = has_two || spec.b != spec.a ? 2 : 4;
    rfi_line first = row_of_a(how, group, row + row_in_block(), mine.start);
    rfi_line second = row_of_a(how, group, row + row_in_block() + GEMM_FRAGMENT_ROWS, mine.start);
    float sums[2][4] = {};
    RFI_ROLLED
    for (; __any_sync(ALL_LANES, mine.length > 0); advance_share(how, &mine, in_flight)) {
        pack upper[4], lower[4], of_first[4], of_second[4];
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            upper[i] = load_b(how, mine.upper, i, mine.length);
            lower[i] = load_b(how, mine.lower, i, mine.length);
        }
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            of_first[i] = load_run(how, spec.a, first, i, mine.length);
            of_second[i] = load_run(how, has_two ? spec.a : -1, second, i, mine.length);
        }
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            multiply_runs(how, &upper[i], &lower[i], &of_first[i], sums[0]);
            if (has_two)
                multiply_runs(how, &upper[i], &lower[i], &of_second[i], sums[1]);
        }
        advance(how, spec.a, &first, in_flight);
        advance(how, spec.a, &second, in_flight);
    }
    results[0] = fragment_of(sums[0]);
    results[1] = fragment_of(sums[1]);
}

RFI_INLINE uint64_t add_run(reading how, pack a, pack b, uint64_t sum) {
    const gemm_spec spec = how.spec;
#pragma unroll
    for (int32_t i = 0; i < how.run; i++)
        sum = rfi_multiply_add(spec.work, real_in(spec.a, spec.work, &a, i),
                               real_in(spec.b, spec.work, &b, i), sum);
    return sum;
}

RFI_INLINE fragment sum_in_lanes(reading how, const gemm_group *group, int64_t row, share mine) {
    const gemm_spec spec = how.spec;
    const int32_t in_flight = how.rows > 1 ? 1 : 4;
    uint64_t sums[2 * GEMM_FRAGMENT_ROWS] = {}; /* the two columns of each row */
    RFI_ROLLED
    for (; mine.length > 0; advance_share(how, &mine, in_flight)) {
        pack upper[4], lower[4];
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            upper[i] = load_b(how, mine.upper, i, mine.length);
            lower[i] = load_b(how, mine.lower, i, mine.length);
        }
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < in_flight * how.rows; i++) {
            int32_t step = i / how.rows, down = i % how.rows;
            pack a = load_run(how, spec.a, row_of_a(how, group, row + down, mine.start), step,
                              mine.length);
            sums[2 * down] = add_run(how, a, upper[step], sums[2 * down]);
            sums[2 * down + 1] = add_run(how, a, lower[step], sums[2 * down + 1]);
        }
    }
    sum_each_over_lanes(spec.work, 2 * how.rows, sums, 4);
    fragment held = {};
#pragma unroll
    for (int32_t i = 0; i < 2 * how.rows; i++) {
        uint64_t *sum = &held.sums[i % 2 * 2 + i / 2 % 2];
        *sum = i / 4 == pair_in_row() ? sums[i] : *sum;
    }
    return held;
}

/* This lane's part of a warp's fragment. */
RFI_INLINE char *shared_sums(rfi_type work, int32_t fragments, uint32_t warp, uint32_t number) {
    extern __shared__ __align__(16) char of_warps[];
    return of_warps +
           ((warp * fragments + number) * WARP_SIZE + lane_index()) * 4 * rfi_size_of(work);
}

RFI_INLINE void publish_fragment(rfi_type work, const fragment *mine, char *to) {
    pack sums = {};
#pragma unroll
    for (int32_t i = 0; i < 4; i++)
        put_in_words(rfi_size_of(work), sums.words, i, mine->sums[i]);
    store_pack(rfi_size_of(work), 4, to, &sums);
}

RFI_INLINE fragment add_warps(rfi_type work, int32_t fragments, uint32_t number) {
    int32_t size = rfi_size_of(work);
    fragment total = {};
#pragma unroll 4
    for (uint32_t warp = 0; warp < warp_count(); warp++) {
        const vector *theirs = (const vector *)shared_sums(work, fragments, warp, number);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            vector sums = theirs[i / per_vector(size)];
            total.sums[i] =
                rfi_add(work, total.sums[i], vector_element(size, &sums, i % per_vector(size)));
        }
    }
    return total;
}

#include "constants.h"

KERNEL(GEMM_STREAM_MOST_WARPS *WARP_SIZE, SPEC_RESIDENT)
gemm_stream(PARAMETER gemm_problem problem, PARAMETER gemm_settings settings,
            PARAMETER rfi_context context) {
    const gemm_spec spec = GEMM_SPEC;
    const int32_t fragments = SPEC_ROWS > GEMM_FRAGMENT_ROWS ? 2 : 1;
    int64_t number = block_number();
    int64_t row = SPEC_ROWS * divmod(&number, settings.down);
    int64_t column = settings.columns * divmod(&number, settings.across);
    gemm_group group = gemm_batch_group(&problem, number);
    if (!gemm_ranks(spec))
        group.columns = rfi_min(group.columns, column + settings.columns);
    const reading how = {spec, SPEC_ROWS, gemm_stream_run(spec, SPEC_ALIGNED),
                         SPEC_READS_AHEAD != 0};
    share mine = take_share(how, &group, column, settings.share);
    if (SPEC_ALIGNED)
        prefetch_share(&mine);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (number >= problem.groups)
        return;

    fragment sums[2];
    if (SPEC_ALIGNED && gemm_fits_tensor_cores(spec, RFI_ARCH))
        sum_on_tensor_cores(how, &group, row, mine, sums);
    else
        sums[0] = sum_in_lanes(how, &group, row, mine);
#pragma unroll
    for (int32_t f = 0; f < fragments; f++)
        publish_fragment(spec.work, &sums[f], shared_sums(spec.work, fragments, warp_index(), f));
    outlet to = open_outlet(spec, &problem, &group, column);
    __syncthreads();
    RFI_ROLLED
    for (uint32_t f = warp_index(); f < fragments; f += warp_count())
        finish_fragment(spec, &problem, &group, &to, row + f * GEMM_FRAGMENT_ROWS,
                        add_warps(spec.work, fragments, f));
}
