/* The main loop for a few rows of a. A block reads 16 rows of b straight into registers, and K is
 * split among its warps. Four lanes read a row together, each a run of neighbouring elements. That
 * is not the order that the tensor cores expect, but a sum does not mind, so long as a is read in
 * the same one. */
#include "engines/gemm/gpu/epilogue.cuh"
#include "engines/gemm/gpu/formats/plain.cuh"

/* All of this is constant. */
typedef struct stream_form {
    gemm_spec spec;
    int32_t rows, run;
    bool reads_ahead;
} stream_form;

/* This is what is left of a lane's range of K. Past a matrix's end its last row is read again, and
 * not used. */
typedef struct k_range {
    rfi_line upper, lower; /* two rows of b */
    int64_t start, length;
} k_range;

RFI_INLINE k_range take_k_range(stream_form form, const gemm_group *group, int64_t column,
                                int64_t k_per_warp) {
    int64_t start = warp_index() * k_per_warp + pair_in_row() * form.run, last = group->columns - 1;
    column += row_in_block();
    return {gemm_row(form.spec.b, group->b, rfi_min(column, last), start),
            gemm_row(form.spec.b, group->b, rfi_min(column + 8, last), start), start,
            rfi_min((warp_index() + 1) * k_per_warp, group->k) - start};
}

/* Keeps memory busy between two kernels, which saves a tenth of the time. L2 is coherent, so this
 * is safe before the previous kernel has ended. More than a line of each row is slower, in a whole
 * decoder too: it pushes out what that kernel has yet to read. So is letting a norm start this
 * kernel sooner. */
RFI_INLINE void prefetch_k_range(const k_range *mine) {
    if (pair_in_row() == 0 && mine->length > 0) {
        prefetch_line(mine->upper.first);
        prefetch_line(mine->lower.first);
    }
}

RFI_INLINE rfi_line row_of_a(stream_form form, const gemm_group *group, int64_t row,
                             int64_t start) {
    return gemm_row(form.spec.a, group->a, rfi_min(row, group->rows - 1), start);
}

/* Loads the run that lies `steps` on. */
RFI_INLINE pack load_run(stream_form form, rfi_type type, rfi_line line, int32_t steps,
                         int64_t length) {
    int32_t at = 4 * form.run * steps;
    return load_reals_if(at < length, type, form.run, line, at);
}

RFI_INLINE pack load_b(stream_form form, rfi_line line, int32_t steps, int64_t length) {
    if (form.run * rfi_size_of(form.spec.b) != VECTOR_BYTES)
        return load_run(form, form.spec.b, line, steps, length);
    pack loaded = {};
    stream_vector_if(4 * form.run * steps < length, form.reads_ahead,
                     line.first + 4 * VECTOR_BYTES * steps, &loaded);
    return loaded;
}

RFI_INLINE void advance(stream_form form, rfi_type type, rfi_line *line, int32_t steps) {
    line->first = pack_in(type, form.run, *line, 4 * form.run * steps);
}

RFI_INLINE void advance_k_range(stream_form form, k_range *mine, int32_t steps) {
    advance(form, form.spec.b, &mine->upper, steps);
    advance(form, form.spec.b, &mine->lower, steps);
    mine->start += 4 * form.run * steps;
    mine->length -= 4 * form.run * steps;
}

RFI_INLINE void multiply_runs(stream_form form, const pack *upper, const pack *lower, const pack *a,
                              float *accumulators) {
    const gemm_spec spec = form.spec;
#pragma unroll
    for (int32_t pair = 0; pair < form.run / 2; pair += 2)
        mma(spec.a,
            {weight_pair(spec, upper, pair), weight_pair(spec, lower, pair),
             weight_pair(spec, upper, pair + 1), weight_pair(spec, lower, pair + 1)},
            {a->words[pair], a->words[pair + 1]}, accumulators);
}

RFI_INLINE void main_loop_on_tensor_cores(stream_form form, const gemm_group *group, int64_t row,
                                          k_range mine, fragment *results) {
    const gemm_spec spec = form.spec;
    const bool has_two = form.rows > GEMM_FRAGMENT_ROWS;
    const int32_t in_flight = has_two || spec.b != spec.a ? 2 : 4;
    rfi_line first = row_of_a(form, group, row + row_in_block(), mine.start);
    rfi_line second = row_of_a(form, group, row + row_in_block() + GEMM_FRAGMENT_ROWS, mine.start);
    float accumulators[2][4] = {};
    RFI_ROLLED
    for (; __any_sync(ALL_LANES, mine.length > 0); advance_k_range(form, &mine, in_flight)) {
        pack upper[4], lower[4], of_first[4], of_second[4];
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            upper[i] = load_b(form, mine.upper, i, mine.length);
            lower[i] = load_b(form, mine.lower, i, mine.length);
        }
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            of_first[i] = load_run(form, spec.a, first, i, mine.length);
            of_second[i] = load_run(form, has_two ? spec.a : -1, second, i, mine.length);
        }
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            multiply_runs(form, &upper[i], &lower[i], &of_first[i], accumulators[0]);
            if (has_two)
                multiply_runs(form, &upper[i], &lower[i], &of_second[i], accumulators[1]);
        }
        advance(form, spec.a, &first, in_flight);
        advance(form, spec.a, &second, in_flight);
    }
    results[0] = fragment_of(accumulators[0]);
    results[1] = fragment_of(accumulators[1]);
}

RFI_INLINE uint64_t add_run(stream_form form, pack a, pack b, uint64_t sum) {
    const gemm_spec spec = form.spec;
#pragma unroll
    for (int32_t i = 0; i < form.run; i++)
        sum = rfi_multiply_add(spec.work, real_in(spec.a, spec.work, &a, i),
                               weight_real(spec, &b, i), sum);
    return sum;
}

RFI_INLINE fragment main_loop_in_lanes(stream_form form, const gemm_group *group, int64_t row,
                                       k_range mine) {
    const gemm_spec spec = form.spec;
    const int32_t in_flight = form.rows > 1 ? 1 : 4;
    uint64_t accumulators[2 * GEMM_FRAGMENT_ROWS] = {}; /* the two columns of each row */
    RFI_ROLLED
    for (; mine.length > 0; advance_k_range(form, &mine, in_flight)) {
        pack upper[4], lower[4];
#pragma unroll
        for (int32_t i = 0; i < in_flight; i++) {
            upper[i] = load_b(form, mine.upper, i, mine.length);
            lower[i] = load_b(form, mine.lower, i, mine.length);
        }
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < in_flight * form.rows; i++) {
            int32_t step = i / form.rows, down = i % form.rows;
            pack a = load_run(form, spec.a, row_of_a(form, group, row + down, mine.start), step,
                              mine.length);
            accumulators[2 * down] = add_run(form, a, upper[step], accumulators[2 * down]);
            accumulators[2 * down + 1] = add_run(form, a, lower[step], accumulators[2 * down + 1]);
        }
    }
    sum_each_over_lanes(spec.work, 2 * form.rows, accumulators, 4);
    fragment held = {};
#pragma unroll
    for (int32_t i = 0; i < 2 * form.rows; i++) {
        uint64_t *sum = &held.accumulators[i % 2 * 2 + i / 2 % 2];
        *sum = i / 4 == pair_in_row() ? accumulators[i] : *sum;
    }
    return held;
}

/* Returns where this lane's part of a warp's fragment lies in shared memory. */
RFI_INLINE char *shared_fragment(rfi_type work, int32_t fragments, uint32_t warp, uint32_t number) {
    extern __shared__ __align__(16) char of_warps[];
    return of_warps +
           ((warp * fragments + number) * WARP_SIZE + lane_index()) * 4 * rfi_size_of(work);
}

RFI_INLINE void publish_fragment(rfi_type work, const fragment *mine, char *to) {
    pack accumulators = {};
#pragma unroll
    for (int32_t i = 0; i < 4; i++)
        put_in_words(rfi_size_of(work), accumulators.words, i, mine->accumulators[i]);
    store_pack(rfi_size_of(work), 4, to, &accumulators);
}

RFI_INLINE fragment add_warps(rfi_type work, int32_t fragments, uint32_t number) {
    int32_t size = rfi_size_of(work);
    fragment total = {};
#pragma unroll 4
    for (uint32_t warp = 0; warp < warp_count(); warp++) {
        const vector *theirs = (const vector *)shared_fragment(work, fragments, warp, number);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            vector accumulators = theirs[i / per_vector(size)];
            total.accumulators[i] =
                rfi_add(work, total.accumulators[i],
                        vector_element(size, &accumulators, i % per_vector(size)));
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
    if (spec.epilogue != GEMM_EPILOGUE_ARGMAX)
        group.columns = rfi_min(group.columns, column + settings.columns);
    const stream_form form = {spec, SPEC_ROWS, gemm_stream_run(spec, SPEC_ALIGNED),
                              SPEC_READS_AHEAD != 0};
    k_range mine = take_k_range(form, &group, column, settings.k_per_warp);
    if (SPEC_ALIGNED)
        prefetch_k_range(&mine);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (number >= problem.groups)
        return;

    fragment accumulators[2];
    if (SPEC_ALIGNED && gemm_fits_tensor_cores(spec, RFI_ARCH))
        main_loop_on_tensor_cores(form, &group, row, mine, accumulators);
    else
        accumulators[0] = main_loop_in_lanes(form, &group, row, mine);
#pragma unroll
    for (int32_t f = 0; f < fragments; f++)
        publish_fragment(spec.work, &accumulators[f],
                         shared_fragment(spec.work, fragments, warp_index(), f));
    epilogue to = begin_epilogue(spec, &problem, &group, column);
    __syncthreads();
    RFI_ROLLED
    for (uint32_t f = warp_index(); f < fragments; f += warp_count())
        run_epilogue(spec, &problem, &group, &to, row + f * GEMM_FRAGMENT_ROWS,
                     add_warps(spec.work, fragments, f));
}
