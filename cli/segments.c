/* This file loads the tensors that define segments, and works out how many there are. */
#include "segments.h"

#include <string.h>

#include "fail.h"

int64_t count_segments(const rf_tensor *offsets) {
    return offsets->ndim == 1 && offsets->shape[0] > 0 ? offsets->shape[0] - 1 : 0;
}

cli_segments load_segments(cli_job *job) {
    int axis = (int)option_integer(job->line, "--axis", -RF_MAX_DIMS, RF_MAX_DIMS - 1, LAST_AXIS);
    const rf_tensor *x = load_input(job, INPUT_FILE, axis);
    if (axis < -x->ndim || axis >= x->ndim)
        fail(BAD_RUN, "%s: a %d-D array has no --axis %d", option_text(job->line, INPUT_FILE),
             x->ndim, axis);
    axis -= axis < 0 ? 0 : x->ndim;

    cli_segments segments = {.x = x, .axis = axis};
    segments.mask = load_input(job, "--mask", axis);
    segments.offsets = load_input(job, "--offsets", LAST_AXIS);
    segments.starts = load_input(job, "--starts", LAST_AXIS);
    segments.lengths = load_input(job, "--lengths", LAST_AXIS);
    if (segments.offsets) {
        segments.ndim = 1;
        segments.shape[0] = count_segments(segments.offsets);
    } else {
        segments.ndim = x->ndim - 1;
        memcpy(segments.shape, x->shape, (size_t)segments.ndim * sizeof *x->shape);
    }
    return segments;
}
