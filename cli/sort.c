/* `rowfold sort` sorts each row or segment. */
#include "commands.h"
#include "segments.h"

static void run_sort(const cli_line *line) {
    rf_dtype index_dtype = option_index_dtype(line);
    cli_job job;
    start_job(&job, line);
    cli_segments segments = load_segments(&job);

    const rf_tensor *x = segments.x;
    rf_sort_args args = {
        .x = x,
        .values = add_output(&job, "--values", x->dtype, x->ndim, x->shape, segments.axis),
        .descending = option_text(line, "--descending") != NULL,
        .offsets = segments.offsets,
    };
    if (option_text(line, "--return-indices") || option_text(line, "--indices"))
        args.indices = add_output(&job, "--indices", index_dtype, x->ndim, x->shape, segments.axis);
    finish_job(&job, rf_sort(&args, &job.exec));
}

const cli_command sort_command = {
    .name = "sort",
    .summary = "Sort each row or segment, keeping equal elements in order.",
    .run = run_sort,
    .options =
        {
            {INPUT_FILE, NULL, "the elements, of any float or integer type", .required = true},
            {"--descending", NULL, "put the greatest first", false},
            AXIS_AND_OFFSETS_OPTIONS,
            {"--return-indices", NULL, "also give where each value was in its segment", false},
            INDEX_DTYPE_OPTION,
            {"--values", "OUT.npy", "write the values there (-: standard output)", false},
            {"--indices", "OUT.npy", "write the indices there (-: standard output)", false},
            JOB_OPTIONS,
        },
    .alias = "--out",
    .alias_of = "--values",
};
