#include "engines/fold/columns/schedule.h"

#include <inttypes.h>
#include <stdlib.h>

static void append(fold_schedule *schedule, fold_work_item item) {
    if (schedule->count == schedule->capacity) {
        int64_t capacity = 2 * schedule->capacity + 16;
        fold_work_item *list = realloc(schedule->list, (size_t)capacity * sizeof *list);
        schedule->out_of_memory |= !list;
        if (!list)
            return;
        schedule->list = list;
        schedule->capacity = capacity;
    }
    schedule->list[schedule->count++] = item;
}

static void close_run(fold_schedule *schedule) {
    if (schedule->segments > schedule->open_from)
        append(schedule, (fold_work_item){.first = schedule->open_from, .end = schedule->segments});
    schedule->open_from = schedule->segments;
    schedule->owed = 0;
}

static void cut_segment(fold_schedule *schedule, int64_t length) {
    close_run(schedule);
    int64_t segment = schedule->segments, parts = rfi_divide_up(length, schedule->part_length);
    for (int64_t part = 0; part < parts && !schedule->out_of_memory; part++)
        append(schedule, (fold_work_item){segment, segment + 1, part, parts, schedule->slots++});
    schedule->open_from = ++schedule->segments;
}

void rfi_schedule_segments(fold_schedule *schedule, int64_t count, int64_t length) {
    int64_t end = schedule->segments + count, cost = length + schedule->segment_cost;
    while (schedule->segments < end && !schedule->out_of_memory) {
        if (length > schedule->part_length) {
            cut_segment(schedule, length);
            continue;
        }
        int64_t room = rfi_max(rfi_divide_up(schedule->item_cost - schedule->owed, cost), 1);
        int64_t taken = rfi_min(room, end - schedule->segments);
        schedule->segments += taken;
        schedule->owed += taken * cost;
        if (taken == room)
            close_run(schedule);
    }
}

rf_status rfi_finish_schedule(fold_schedule *schedule) {
    close_run(schedule);
    if (schedule->out_of_memory)
        return RFI_NO_MEMORY("a list of over %" PRId64 " tasks", schedule->count);
    return RF_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
partial rfi_join_parts(fold_spec spec, const partial *first, int64_t parts) {
    if (parts == 1)
        return *first;
    int64_t half = rfi_power_of_two_above(parts) / 2;
    return join_partials(spec, rfi_join_parts(spec, first, half),
                         rfi_join_parts(spec, first + half, parts - half));
}

void rfi_store_result(const fold_spec *spec, const fold_epilogue *epilogue, uint64_t value,
                      int64_t count, char *out) {
    bool is_ready = spec->work == spec->out && !epilogue->divides && count > 0;
    rfi_store_bits(rfi_size_of(spec->out), out,
                   is_ready ? value : fold_result(*spec, epilogue, value, count));
}
