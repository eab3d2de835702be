/* A team normalises a row: part of a warp, or a block. It holds the start of the row in registers,
 * which is usually all of it, and reads only the rest twice. A thread writes just the elements that
 * it has read, so the row may be overwritten. The rare row that must be scaled (see
 * engines/norm/factor.h) is read again, by a second copy of the code. */
#include "cuda/device/block.cuh"
#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "ops/norm/params.h"

/* Every field is a compile-time constant. */
typedef struct norm_form {
    norm_spec spec;
    int32_t vector, packs;
    bool is_scaled;
} norm_form;

/* The lines start at this thread's first element, and `left` more follow it. */
typedef struct thread_row {
    rfi_line x, residual, weight, out, residual_out;
    int64_t left;
    uint32_t stride; /* elements from pack to pack */
    uint64_t scale;  /* if the form is scaled */
} thread_row;

/* These are the packs that a thread holds in one pass. Those past the row's end hold zeros. */
typedef struct norm_pass {
    pack x[NORM_MOST_PACKS], residual[NORM_MOST_PACKS], weight[NORM_MOST_PACKS];
} norm_pass;

RFI_INLINE norm_pass load_pass(norm_form form, const thread_row *row, int64_t first,
                               bool loads_weight) {
    norm_spec spec = form.spec;
    norm_pass pass = {};
#pragma unroll
    for (int32_t i = 0; i < form.packs; i++) {
        int64_t at = first + i * row->stride;
        pass.x[i] = load_reals_if(at < row->left, spec.x, form.vector, row->x, at);
        pass.residual[i] =
            load_reals_if(at < row->left, spec.residual, form.vector, row->residual, at);
        if (loads_weight)
            pass.weight[i] =
                load_reals_if(at < row->left, spec.weight, form.vector, row->weight, at);
    }
    issue_loads();
    return pass;
}

RFI_INLINE uint64_t value_in(norm_spec spec, const norm_pass *pass, int32_t pack, int32_t index) {
    uint64_t value = real_in(spec.x, spec.work, &pass->x[pack], index);
    if (spec.residual < 0)
        return value;
    return rfi_add(spec.work, value,
                   real_in(spec.residual, spec.work, &pass->residual[pack], index));
}

RFI_INLINE uint64_t scaled_value_in(norm_form form, const thread_row *row, const norm_pass *pass,
                                    int32_t pack, int32_t index) {
    norm_spec spec = form.spec;
    if (!form.is_scaled)
        return value_in(spec, pass, pack, index);
    uint64_t x = real_in(spec.x, spec.work, &pass->x[pack], index);
    if (spec.residual < 0)
        return rfi_multiply(spec.work, x, row->scale);
    return rfi_scaled_sum(
        spec.work, x, real_in(spec.residual, spec.work, &pass->residual[pack], index), row->scale);
}

RFI_INLINE uint64_t sum_squares(norm_form form, const thread_row *row, const norm_pass *pass) {
    uint64_t sum = 0;
#pragma unroll
    for (int32_t pack = 0; pack < form.packs; pack++) {
        uint64_t squares = 0;
#pragma unroll
        for (int32_t i = 0; i < form.vector; i++) {
            uint64_t value = scaled_value_in(form, row, pass, pack, i);
            squares = rfi_multiply_add(form.spec.work, value, value, squares);
        }
        sum = pack ? rfi_add(form.spec.work, sum, squares) : squares;
    }
    return sum;
}

RFI_INLINE void store_pass(norm_form form, const thread_row *row, int64_t first,
                           const norm_pass *pass, uint64_t factor) {
    norm_spec spec = form.spec;
#pragma unroll
    for (int32_t pack = 0; pack < form.packs; pack++) {
        int64_t at = first + pack * row->stride;
        uint64_t sums[MOST_REALS], results[MOST_REALS];
#pragma unroll
        for (int32_t i = 0; i < form.vector; i++) {
            sums[i] = value_in(spec, pass, pack, i);
            results[i] = rfi_multiply(spec.work, scaled_value_in(form, row, pass, pack, i), factor);
            if (spec.weight >= 0)
                results[i] = rfi_multiply(spec.work, results[i],
                                          real_in(spec.weight, spec.work, &pass->weight[pack], i));
        }
        if (at >= row->left)
            break;
        store_reals(spec.work, spec.out, form.vector, row->out, at, results);
        if (spec.residual >= 0)
            store_reals(spec.work, spec.residual, form.vector, row->residual_out, at, sums);
    }
}

RFI_INLINE uint64_t sum_over_team(rfi_type work, uint64_t value, uint32_t lanes) {
    __shared__ uint64_t of_warps[WARP_SIZE];
    if (lanes <= WARP_SIZE) {
        sum_each_over_lanes(work, 1, &value, lanes);
        return value;
    }
    value = sum_over_warp(work, value);
    if (lane_index() == 0)
        of_warps[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    return sum_over_warp(work, lane_index() < warp_count() ? of_warps[lane_index()] : 0);
}

RFI_INLINE rfi_line own_line(const norm_problem *problem, const rfi_operand *operand, int64_t row,
                             int64_t first) {
    rfi_line line = rfi_line_of(&problem->rows, operand, row, first);
    line.first = pinned(line.first);
    return line;
}

RFI_INLINE thread_row find_thread_row(norm_form form, const norm_problem *problem, uint32_t lanes) {
    bool is_block = lanes > WARP_SIZE;
    int64_t row = is_block ? block_number()
                           : (block_number() * blockDim.x + threadIdx.x) >> (31 - __clz(lanes));
    uint32_t first = (is_block ? threadIdx.x : threadIdx.x & (lanes - 1)) * form.vector;
    thread_row own = {own_line(problem, &problem->x, row, first)};
    own.weight = rfi_line_from(problem->weight, first);
    own.out = own_line(problem, &problem->out, row, first);
    if (form.spec.residual >= 0) {
        own.residual = own_line(problem, &problem->residual, row, first);
        own.residual_out = own_line(problem, &problem->residual_out, row, first);
    }
    own.left = row < problem->rows.count ? problem->width - first : 0;
    own.stride = lanes * form.vector;
    return own;
}

/* This returns the team's sum of squares, and leaves the start of the row in `held`. */
RFI_INLINE uint64_t sum_row(norm_form form, const thread_row *row, uint32_t lanes,
                            norm_pass *held) {
    uint32_t span = row->stride * form.packs;
    uint64_t squares = 0;
    RFI_ROLLED
    for (int64_t first = span; first < row->left; first += span) {
        norm_pass pass = load_pass(form, row, first, false);
        squares = rfi_add(form.spec.work, squares, sum_squares(form, row, &pass));
    }
    *held = load_pass(form, row, 0, true);
    squares = rfi_add(form.spec.work, squares, sum_squares(form, row, held));
    return sum_over_team(form.spec.work, squares, lanes);
}

RFI_INLINE void store_row(norm_form form, const thread_row *row, const norm_pass *held,
                          uint64_t mean) {
    uint32_t span = row->stride * form.packs;
    uint64_t factor = rfi_norm_factor(form.spec.work, mean);
    store_pass(form, row, 0, held, factor);
    RFI_ROLLED
    for (int64_t first = span; first < row->left; first += span) {
        norm_pass pass = load_pass(form, row, first, true);
        store_pass(form, row, first, &pass, factor);
    }
}

/* A whole warp calls this, or the whole block if that is the team. It takes one element at a time,
 * to spare registers. That sums in another order, so the warp's other rows keep the mean that they
 * have. */
RFI_INLINE void normalise_scaled(norm_form form, const norm_problem *problem, uint32_t lanes,
                                 uint64_t mean) {
    rfi_type work = form.spec.work;
    rfi_norm_scaling scaling = rfi_choose_scaling(work, &problem->rule, mean);
    form.is_scaled = true, form.vector = form.packs = 1;
    thread_row row = find_thread_row(form, problem, lanes);
    row.scale = scaling.scale;
    if (lanes > WARP_SIZE)
        __syncthreads(); /* every warp has read the first sums from shared memory */
    norm_pass held;
    uint64_t squares = sum_row(form, &row, lanes, &held);
    if (rfi_needs_scaling(work, mean))
        mean = rfi_scaled_mean(work, &problem->rule, scaling, squares);
    store_row(form, &row, &held, mean);
}

#include "constants.h"

KERNEL(NORM_MOST_THREADS, 1)
rms_norm(PARAMETER norm_problem problem, PARAMETER norm_settings settings, PARAMETER rfi_context) {
    const norm_form form = {
        {SPEC_X, SPEC_RESIDUAL, SPEC_WEIGHT, SPEC_WORK, SPEC_OUT}, SPEC_VECTOR, SPEC_PACKS};
    thread_row row = find_thread_row(form, &problem, settings.lanes);
    wait_for_previous_kernel();
    let_next_kernel_start();

    norm_pass held;
    uint64_t mean =
        rfi_norm_mean(SPEC_WORK, &problem.rule, sum_row(form, &row, settings.lanes, &held));
    if (RFI_RARELY(__any_sync(ALL_LANES, rfi_needs_scaling(SPEC_WORK, mean))))
        normalise_scaled(form, &problem, settings.lanes, mean);
    else
        store_row(form, &row, &held, mean);
}
