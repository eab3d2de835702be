/* `rowfold popcount` counts the set bits of folded bitmaps. */
#include <string.h>

#include "commands.h"
#include "job.h"

/* [..., R, B] gives [..., B], or [...] for a total. The operation refuses a lower rank. */
static int counts_shape(const rf_tensor *bitmaps, bool total, int64_t shape[RF_MAX_DIMS]) {
    if (bitmaps->ndim < 2)
        return 0;
    int batch_ndim = bitmaps->ndim - 2;
    memcpy(shape, bitmaps->shape, (size_t)batch_ndim * sizeof *shape);
    shape[batch_ndim] = bitmaps->shape[batch_ndim + 1];
    return total ? batch_ndim : batch_ndim + 1;
}

static void run_popcount(const cli_line *line) {
    rf_popcount_args args = {
        .op = (rf_bitwise_op)option_choice(line, "--op"),
        .total = option_text(line, "--total") != NULL,
    };
    rf_dtype dtype = option_text(line, "--dtype") ? option_dtype(line, "--dtype") : RF_INT64;

    cli_job job;
    start_job(&job, line);
    args.bitmaps = load_input(&job, INPUT_FILE, LAST_AXIS);
    int64_t shape[RF_MAX_DIMS];
    int ndim = counts_shape(args.bitmaps, args.total, shape);
    args.out = add_output(&job, "--out", dtype, ndim, shape, LAST_AXIS);
    finish_job(&job, rf_popcount(&args, &job.exec));
}

const cli_command popcount_command = {
    .name = "popcount",
    .summary = "Fold bitmaps, and count the set bits of each word.",
    .run = run_popcount,
    .options =
        {
            {INPUT_FILE, NULL, "R bitmaps of B integers, [..., R, B]", .required = true},
            {"--op", "or|and|xor", "how the bitmaps are folded (or)", false},
            {"--total", NULL, "add up the B counts", false},
            {"--dtype", "NAME", "the counts' type: an integer or float32 (int64)", false},
            {"--out", "OUT.npy", "write the counts there (-: standard output)", false},
            JOB_OPTIONS,
        },
};
