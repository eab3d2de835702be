/* `rowfold topk`: the k best elements of each row or segment. */
#include "commands.h"
#include "job.h"

static void run_topk(const cli_line *line) {
    rf_topk_args args = {
        .k = option_integer(line, "-k", 0, INT64_MAX, 0),
        .smallest = option_text(line, "--smallest") != NULL,
        .order = (rf_order)option_choice(line, "--order"),
        .ties = (rf_ties)option_choice(line, "--ties"),
    };
    int axis = (int)option_integer(line, "--axis", -RF_MAX_DIMS, RF_MAX_DIMS - 1, LAST_AXIS);
    rf_dtype index_dtype = option_choice(line, "--index-dtype") ? RF_INT32 : RF_INT64;

    cli_job job;
    start_job(&job, line);
    args.x = load_input(&job, INPUT_FILE, axis);
    args.mask = load_input(&job, "--mask", axis);
    args.ids = load_input(&job, "--ids", axis);
    args.offsets = load_input(&job, "--offsets", LAST_AXIS);
    args.starts = load_input(&job, "--starts", LAST_AXIS);
    args.lengths = load_input(&job, "--lengths", LAST_AXIS);
    args.row_k = load_input(&job, "--row-k", LAST_AXIS);

    int64_t shape[RF_MAX_DIMS];
    int ndim = segment_shape(args.x, args.offsets, shape);
    shape[ndim++] = args.k;
    int k_axis = args.offsets ? LAST_AXIS : axis;
    args.values = add_output(&job, "--values", args.x->dtype, ndim, shape, k_axis);
    args.indices = add_output(&job, "--indices", index_dtype, ndim, shape, k_axis);
    finish_job(&job, rf_topk(&args, &job.exec));
}

const cli_command topk_command = {
    .name = "topk",
    .summary = "Select the k largest elements of each row or segment.",
    .run = run_topk,
    .options =
        {
            {INPUT_FILE, NULL, "the keys, of any float or integer type", .required = true},
            {"-k", "K", "how many to select; short segments are padded", .required = true},
            {"--axis", "A", "the axis to select along (-1)", false},
            {"--smallest", NULL, "select the smallest instead", false},
            {"--order", "value|index|any", "best first (default), by position, or fastest", false},
            {"--ties", "first|last", "which of equal keys ranks higher (first)", false},
            {"--offsets", "F", "S + 1 offsets that cut a 1-D array into S segments", false},
            {"--starts", "F", "where each row's window starts", false},
            {"--lengths", "F", "the length of each row's window", false},
            {"--mask", "F", "booleans, false where a key is absent", false},
            {"--row-k", "F", "a smaller k for each segment", false},
            {"--ids", "F", "an id for each key, returned as its index", false},
            {"--index-dtype", "int64|int32", "the type of the indices (int64)", false},
            {"--values", "OUT.npy", "write the values there, and print no table", false},
            {"--indices", "OUT.npy", "write the indices there, and print no table", false},
            JOB_OPTIONS,
        },
};
