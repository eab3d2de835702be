/* This is the map engine on the CPU. A task takes a run of pieces of rows. Arithmetic goes a chunk
 * at a time through the working type, and straight from and to memory that has this type. */
#include "cpu/chunks.h"
#include "engines/map/map.h"

enum { CHUNK = 512 };
enum { PIECE_COST = 1 << 14, ROW_COST = 64, SILU_COST = 8 }; /* in elements added or copied */

typedef struct job {
    const map_problem *problem;
    int64_t piece_length, pieces; /* in each row */
    int64_t units, units_per_task;
} job;

typedef struct buffer {
    _Alignas(64) char bytes[CHUNK * 8];
} buffer;

/* `out` is `a` or `b`, or overlaps neither. */
RFI_INLINE void map_chunk_as(int32_t op, rfi_type work, const char *a, const char *b, char *out,
                             int32_t count) {
    int32_t size = rfi_size_of(work);
    RFI_INDEPENDENT
    for (int64_t i = 0; i < count; i++)
        rfi_store_bits(size, out + i * size,
                       map_element(op, work, rfi_load_bits(size, a + i * size),
                                   rfi_load_bits(size, b + i * size)));
}

RFI_INLINE void map_reals(rfi_type work, int32_t op, const char *a, const char *b, char *out,
                          int32_t count) {
    if (op == MAP_ADD)
        map_chunk_as(MAP_ADD, work, a, b, out, count);
    else if (op == MAP_SCALE)
        map_chunk_as(MAP_SCALE, work, a, b, out, count);
    else
        map_chunk_as(MAP_SILU_MUL, work, a, b, out, count);
}

static void compute_piece(const map_problem *problem, rfi_line a, rfi_line b, rfi_line out,
                          int32_t length) {
    const map_spec *spec = &problem->spec;
    rfi_type work = spec->work;
    buffer left, right;
    if (spec->b < 0)
        rfi_cast_chunk(work, (rfi_line){(char *)&problem->number, 0, rfi_size_of(work)}, work,
                       rfi_chunk_line(work, right.bytes), (int32_t)rfi_min(length, CHUNK));
    for (int32_t at = 0; at < length; at += CHUNK) {
        int32_t count = (int32_t)rfi_min(CHUNK, length - at);
        const char *first = rfi_read_chunk(spec->a, rfi_line_from(a, at), work, count, left.bytes);
        const char *second =
            spec->b < 0 ? right.bytes
                        : rfi_read_chunk(spec->b, rfi_line_from(b, at), work, count, right.bytes);
        char *results = rfi_chunk_for(spec->out, rfi_line_from(out, at), work, left.bytes);
        if (work == RFI_FLOAT32)
            map_reals(RFI_FLOAT32, spec->op, first, second, results, count);
        else if (work == RFI_FLOAT64)
            map_reals(RFI_FLOAT64, spec->op, first, second, results, count);
        else
            map_chunk_as(MAP_ADD, RFI_UINT64, first, second, results, count);
        rfi_write_chunk(work, results, spec->out, rfi_line_from(out, at), count);
    }
}

static map_item find_item(const map_problem *problem, int64_t item, rfi_fault *fault) {
    if (problem->route == MAP_GATHER)
        return find_gathered((const gather_problem *)problem, item, fault);
    if (problem->route == MAP_BLOCKS)
        return find_block((const blocks_problem *)problem, item, fault);
    return (map_item){0};
}

static rfi_line line_in_item(const map_problem *problem, const rfi_operand *operand, int64_t offset,
                             int64_t row, int64_t start) {
    char *first = rfi_row_address(&problem->rows, operand, row) + offset + start * operand->step;
    return (rfi_line){first, operand->step, operand->size};
}

static void map_piece(const job *work, map_item item, int64_t row, int64_t piece) {
    static const uint64_t zero = 0;
    const map_problem *problem = work->problem;
    int64_t start = piece * work->piece_length;
    int32_t length = (int32_t)rfi_min(work->piece_length, problem->length - start);
    rfi_line a = {(char *)&zero, 0, problem->a.size};
    rfi_line out = line_in_item(problem, &problem->out, item.out, row, start);
    if (!item.is_zero)
        a = line_in_item(problem, &problem->a, item.a, row, start);
    if (problem->spec.op == MAP_COPY)
        rfi_copy_line(a, out, length);
    else
        compute_piece(problem, a, rfi_line_of(&problem->rows, &problem->b, row, start), out,
                      length);
}

/* The survey has passed the index data, but another thread may have changed it since. */
static void map_task(const void *context, int64_t task, char *unused) {
    (void)unused;
    const job *work = context;
    const map_problem *problem = work->problem;
    int64_t unit = task * work->units_per_task,
            end = rfi_min(unit + work->units_per_task, work->units);
    int64_t per_item = problem->rows.count * work->pieces;
    for (int64_t number = unit / per_item; unit < end; number++) {
        rfi_fault ignored;
        map_item item = find_item(problem, number, &ignored);
        for (int64_t within = unit - number * per_item; within < per_item && unit < end;
             within++, unit++)
            if (!item.is_skipped)
                map_piece(work, item, within / work->pieces, within % work->pieces);
    }
}

rf_status RFI_THIS_ISA(rfi_map_on_cpu)(const rfi_call *call, const void *untyped) {
    const map_problem *problem = untyped;
    int64_t cost = problem->spec.op == MAP_SILU_MUL ? SILU_COST : 1;
    job work = {.problem = problem, .piece_length = PIECE_COST / cost};
    work.pieces = rfi_divide_up(problem->length, work.piece_length);
    work.units = problem->items * problem->rows.count * work.pieces;
    /* An id must name a row even if the rows are empty. */
    bool surveys = !call->exec->plan && (work.units || problem->route == MAP_GATHER);
    for (int64_t item = 0; surveys && item < problem->items; item++) {
        rfi_fault fault = {0};
        find_item(problem, item, &fault);
        if (fault.rule != RFI_FAULT_NONE)
            return rfi_refuse_fault(&map_faults, fault, "");
    }
    work.units_per_task = rfi_units_per_task(
        work.units, rfi_min(problem->length, work.piece_length) * cost + ROW_COST);
    return rfi_run_cpu_tasks(call, "rows", rfi_divide_up(work.units, work.units_per_task), 0,
                             map_task, &work);
}
