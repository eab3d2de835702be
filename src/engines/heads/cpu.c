/* This is the heads engine on the CPU. A task takes a run of heads, and computes each token's
 * angles once. */
#include "cpu/chunks.h"
#include "engines/heads/heads.h"

enum { HEAD_OVERHEAD = 128 /* in elements */ };

/* A worker's scratch holds these arrays, each as long as a head of doubles. */
enum { VALUES, COSINES, SINES, WEIGHTS, ARRAYS = WEIGHTS + HEADS_MOST_PARTS };

typedef struct job {
    const heads_problem *problem;
    int64_t heads_per_task, array_bytes;
} job;

typedef struct head_buffers {
    const heads_problem *problem;
    rfi_type work;
    char *values, *cosines, *sines;
    const char *weights[HEADS_MOST_PARTS];
} head_buffers;

static void find_angles(const head_buffers *self, int64_t token) {
    const heads_problem *problem = self->problem;
    float position = (float)token_number(&problem->positions, token);
    for (int32_t pair = 0; pair < problem->pairs; pair++) {
        float angle = position * inverse_frequency(problem, pair);
        if (self->work == RFI_FLOAT32) {
            ((float *)self->cosines)[pair] = cosf(angle);
            ((float *)self->sines)[pair] = sinf(angle);
        } else {
            ((double *)self->cosines)[pair] = cos((double)angle);
            ((double *)self->sines)[pair] = sin((double)angle);
        }
    }
}

RFI_INLINE void rotate_as(rfi_type work, bool interleaved, const head_buffers *self,
                          int64_t pairs) {
    int32_t size = rfi_size_of(work);
    char *firsts = self->values, *seconds = firsts + (interleaved ? 1 : pairs) * size;
    const char *cosines = self->cosines, *sines = self->sines;
    RFI_INDEPENDENT
    for (int64_t pair = 0; pair < pairs; pair++) {
        int64_t at = (interleaved ? 2 * pair : pair) * size;
        uint64_t first = rfi_load_bits(size, firsts + at),
                 second = rfi_load_bits(size, seconds + at);
        rotate_pair(work, rfi_load_bits(size, cosines + pair * size),
                    rfi_load_bits(size, sines + pair * size), &first, &second);
        rfi_store_bits(size, firsts + at, first);
        rfi_store_bits(size, seconds + at, second);
    }
}

static void rotate_head(const head_buffers *self, int32_t pairs) {
    bool interleaved = self->problem->spec.rotation == HEADS_INTERLEAVED;
    if (self->work == RFI_FLOAT64)
        rotate_as(RFI_FLOAT64, interleaved, self, pairs);
    else if (interleaved)
        rotate_as(RFI_FLOAT32, true, self, pairs);
    else
        rotate_as(RFI_FLOAT32, false, self, pairs);
}

static uint64_t sum_squares(const head_buffers *self, int32_t dim) {
    double squares = rfi_sum_squares(self->work, self->values, dim);
    return rfi_cast(RFI_FLOAT64, self->work, rfi_double_bits(squares));
}

static void normalise_head(const head_buffers *self, const char *weights, int32_t dim) {
    const rfi_norm_rule *rule = &self->problem->rule;
    rfi_type work = self->work;
    uint64_t mean = rfi_norm_mean(work, rule, sum_squares(self, dim));
    if (rfi_needs_scaling(work, mean)) {
        rfi_norm_scaling scaling = rfi_choose_scaling(work, rule, mean);
        rfi_scale_chunk(work, self->values, scaling.scale, self->values, dim);
        mean = rfi_scaled_mean(work, rule, scaling, sum_squares(self, dim));
    }
    rfi_apply_weights(work, self->values, rfi_norm_factor(work, mean), weights, self->values, dim);
}

/* Features that are neither normalised nor rotated keep their bits. */
static void transform_head(const head_buffers *self, const heads_part *part, rfi_line in,
                           rfi_line out) {
    const heads_problem *problem = self->problem;
    const char *weights = self->weights[part - problem->parts];
    rfi_type work = self->work;
    int32_t changed = weights ? part->dim : 2 * part->pairs;
    rfi_cast_chunk(problem->spec.type, in, work, rfi_chunk_line(work, self->values), changed);
    if (weights)
        normalise_head(self, weights, changed);
    rotate_head(self, part->pairs);
    rfi_write_chunk(work, self->values, problem->spec.type, out, changed);
    if (changed < part->dim && out.first != in.first)
        rfi_copy_line(rfi_line_from(in, changed), rfi_line_from(out, changed), part->dim - changed);
}

static void write_to_cache(const head_buffers *self, const heads_part *part, rfi_line head,
                           rfi_line cached) {
    const heads_spec *spec = &self->problem->spec;
    rfi_type work = spec->cache == RFI_FLOAT64 ? RFI_FLOAT64 : rfi_work_type_of(spec->type);
    if (part->copies) {
        rfi_copy_line(head, cached, part->dim);
        return;
    }
    rfi_scale_chunk(work, rfi_read_chunk(spec->type, head, work, part->dim, self->values),
                    part->cache_factor, self->values, part->dim);
    rfi_write_chunk(work, self->values, spec->cache, cached, part->dim);
}

/* `head` counts through all the parts. */
static void prepare_head(const head_buffers *self, int64_t token, int64_t head, int64_t slot) {
    const heads_problem *problem = self->problem;
    const heads_part *part = problem->parts;
    for (; head >= part->heads; part++)
        head -= part->heads;
    int32_t size = rfi_size_of(problem->spec.type);
    rfi_line prepared = head_in(&part->in, size, token, head);
    if (part->out.data) {
        rfi_line out = head_in(&part->out, size, token, head);
        transform_head(self, part, prepared, out);
        prepared = out;
    }
    if (part->is_cached && slot >= 0)
        write_to_cache(self, part, prepared,
                       head_in_cache(problem, part, rfi_size_of(problem->spec.cache), slot, head));
}

/* The slots have been checked, but another thread may have changed them since. */
static void prepare_heads(const void *context, int64_t task, char *scratch) {
    const job *work = context;
    const heads_problem *problem = work->problem;
    head_buffers self = {problem,
                         heads_work_type(problem->spec.type, problem->spec.weight),
                         scratch,
                         scratch + COSINES * work->array_bytes,
                         scratch + SINES * work->array_bytes,
                         {0}};
    for (int32_t i = 0; i < HEADS_MOST_PARTS; i++)
        if (problem->parts[i].weight.size)
            self.weights[i] =
                rfi_read_chunk(problem->spec.weight, problem->parts[i].weight, self.work,
                               problem->parts[i].dim, scratch + (WEIGHTS + i) * work->array_bytes);
    int64_t at = task * work->heads_per_task;
    int64_t end = rfi_min(at + work->heads_per_task, problem->tokens * problem->heads);
    for (int64_t token = at / problem->heads; at < end; token++) {
        rfi_fault ignored;
        int64_t slot = problem->spec.cache < 0 ? -1 : find_slot(problem, token, &ignored);
        find_angles(&self, token);
        for (; at < rfi_min(end, (token + 1) * problem->heads); at++)
            prepare_head(&self, token, at - token * problem->heads, slot);
    }
}

rf_status RFI_THIS_ISA(rfi_heads_on_cpu)(const rfi_call *call, const void *untyped) {
    const heads_problem *problem = untyped;
    int64_t dim = 0, heads = problem->tokens * problem->heads;
    for (int32_t i = 0; i < HEADS_MOST_PARTS; i++)
        dim = rfi_max(dim, problem->parts[i].dim);
    job work = {problem, rfi_units_per_task(heads, dim + HEAD_OVERHEAD), rfi_round_up(dim * 8, 64)};
    return rfi_run_cpu_tasks(call, "heads", rfi_divide_up(heads, work.heads_per_task),
                             ARRAYS * work.array_bytes, prepare_heads, &work);
}
