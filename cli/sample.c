/* `rowfold sample` draws a token from each row of logits. The library holds no random generator, so
 * the uniforms that the user does not give are drawn here. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "commands.h"
#include "fail.h"
#include "job.h"

/* The generator is SplitMix64, cut to the 24 bits that a float32 holds exactly. Saved seeds depend
 * on every step. */
static float next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return (float)((bits ^ bits >> 31) >> 40) * 0x1p-24F;
}

static uint64_t choose_seed(const cli_line *line) {
    if (option_text(line, "--seed"))
        return (uint64_t)option_integer(line, "--seed", 0, INT64_MAX, 0);
    uint64_t seed;
    if (getentropy(&seed, sizeof seed) != 0)
        fail(BAD_RUN, "the system gave no seed (%s); pass --seed", strerror(errno));
    return seed;
}

/* This draws one uniform for each token, in row-major order. As the tokens fit in memory, no size
 * here overflows. */
static rf_scalar draw_uniforms(cli_job *job, uint64_t seed, const rf_tensor *tokens) {
    size_t rows = 1;
    for (int axis = 0; axis < tokens->ndim; axis++)
        rows *= (size_t)tokens->shape[axis];
    float *uniforms = malloc((rows ? rows : 1) * sizeof *uniforms);
    if (!uniforms)
        fail_option(job->line, INPUT_FILE, strerror(errno));
    for (size_t row = 0; row < rows; row++)
        uniforms[row] = next_uniform(&seed);
    return rf_from_tensor(
        adopt_input(job, INPUT_FILE, uniforms, RF_FLOAT32, tokens->ndim, tokens->shape));
}

static void run_sample(const cli_line *line) {
    bool draws = !option_text(line, "--uniform");
    if (!draws && option_text(line, "--seed"))
        fail(BAD_USAGE, "--seed draws the uniforms, so it cannot go with --uniform");
    uint64_t seed = draws ? choose_seed(line) : 0;
    rf_dtype index_dtype = option_index_dtype(line);

    cli_job job;
    start_job(&job, line);
    rf_sample_args args = {.logits = load_input(&job, INPUT_FILE, LAST_AXIS)};
    args.uniform = load_scalar(&job, "--uniform");
    args.temperature = load_scalar(&job, "--temperature");
    args.top_k = load_scalar(&job, "--top-k");
    args.top_p = load_scalar(&job, "--top-p");
    args.min_p = load_scalar(&job, "--min-p");

    const int64_t *shape = args.logits->shape;
    int ndim = args.logits->ndim > 0 ? args.logits->ndim - 1 : 0; /* the operation refuses 0-D */
    args.out = add_output(&job, "--out", index_dtype, ndim, shape, LAST_AXIS);
    if (option_text(line, "--return-logprob") || option_text(line, "--logprobs"))
        args.logprobs = add_output(&job, "--logprobs", RF_FLOAT32, ndim, shape, LAST_AXIS);
    if (draws)
        args.uniform = draw_uniforms(&job, seed, args.out);
    finish_job(&job, rf_sample(&args, &job.exec));
}

const cli_command sample_command = {
    .name = "sample",
    .summary = "Draw a token from each row of logits.",
    .run = run_sample,
    .options =
        {
            {INPUT_FILE, NULL, "the logits, [..., length], of any float type", .required = true},
            {"--uniform", "V|F", "the draw, 0 to 1: a number, or a file of one a row", false},
            {"--seed", "N", "draw the uniforms from this (from the system)", false},
            {"--temperature", "V|F", "divides the logits (1); 0 takes the greatest", false},
            {"--top-k", "V|F", "keep this many tokens (0: all)", false},
            {"--top-p", "V|F", "keep the fewest whose probability reaches this (1)", false},
            {"--min-p", "V|F", "keep those at least this likely, relative to the best (0)", false},
            {"--return-logprob", NULL, "also give each token's raw log-softmax", false},
            INDEX_DTYPE_OPTION,
            {"--out", "OUT.npy", "write the tokens there (-: standard output)", false},
            {"--logprobs", "OUT.npy", "write the log-softmaxes there (-: standard output)", false},
            JOB_OPTIONS,
        },
    .alias = "--tokens",
    .alias_of = "--out",
};
