/* This kernel comes before the sieve. A block samples a row, stores its guess at the boundary of
 * the results, and empties the row's list of candidates. */
#include "engines/select/gpu/guess.cuh"
#include "engines/select/gpu/results.cuh"

#include "constants.h"

KERNEL(TOPK_GUESS_MOST_THREADS, 1)
topk_guess(PARAMETER topk_problem problem, PARAMETER topk_guess_settings settings,
           PARAMETER rfi_context context) {
    __shared__ rank_range scratch[WARP_SIZE];
    const bool wide = is_wide(SPEC_TYPE);
    start_early(&problem, &settings, sizeof settings);
    wait_for_previous_kernel();
    let_next_kernel_start();
    topk_segment segment =
        open_segment(rfi_size_of(SPEC_TYPE), false, &problem, &context, blockIdx.x, false);
    ranked_row row = rank_segment(SPEC_TYPE, &problem, &segment);
    rank_range guess = estimate_window(SPEC_TYPE, &row, segment.wanted, settings.sample_stride,
                                       settings.run_bits, scratch);
    if (threadIdx.x == 0) {
        rank_list window = stored_window(&settings.sieve, &context, blockIdx.x);
        store_rank(wide, window, 0, guess.worst);
        store_rank(wide, window, 1, guess.best);
        *stored_count(&settings.sieve.candidates, &context, blockIdx.x) = 0;
    }
}
