#include "engines/fold/columns/shares.h"

#include <inttypes.h>
#include <stdlib.h>

static void append(fold_shares *shares, fold_share share) {
    if (shares->count == shares->capacity) {
        int64_t capacity = 2 * shares->capacity + 16;
        fold_share *list = realloc(shares->list, (size_t)capacity * sizeof *list);
        shares->out_of_memory |= !list;
        if (!list)
            return;
        shares->list = list;
        shares->capacity = capacity;
    }
    shares->list[shares->count++] = share;
}

static void close_run(fold_shares *shares) {
    if (shares->segments > shares->open_from)
        append(shares, (fold_share){.first = shares->open_from, .end = shares->segments});
    shares->open_from = shares->segments;
    shares->owed = 0;
}

static void cut_segment(fold_shares *shares, int64_t length) {
    close_run(shares);
    int64_t segment = shares->segments, parts = rfi_divide_up(length, shares->part_length);
    for (int64_t part = 0; part < parts && !shares->out_of_memory; part++)
        append(shares, (fold_share){segment, segment + 1, part, parts, shares->slots++});
    shares->open_from = ++shares->segments;
}

void rfi_share_segments(fold_shares *shares, int64_t count, int64_t length) {
    int64_t end = shares->segments + count, cost = length + shares->segment_cost;
    while (shares->segments < end && !shares->out_of_memory) {
        if (length > shares->part_length) {
            cut_segment(shares, length);
            continue;
        }
        int64_t room = rfi_max(rfi_divide_up(shares->share_cost - shares->owed, cost), 1);
        int64_t taken = rfi_min(room, end - shares->segments);
        shares->segments += taken;
        shares->owed += taken * cost;
        if (taken == room)
            close_run(shares);
    }
}

rf_status rfi_finish_shares(fold_shares *shares) {
    close_run(shares);
    if (shares->out_of_memory)
        return RFI_NO_MEMORY("a list of over %" PRId64 " tasks", shares->count);
    return RF_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
partial rfi_join_parts(fold_spec spec, const partial *first, int64_t parts) {
    if (parts == 1)
        return *first;
    int64_t half = parts / 2;
    return join_partials(spec, rfi_join_parts(spec, first, half),
                         rfi_join_parts(spec, first + half, parts - half));
}

void rfi_store_result(const fold_spec *spec, const fold_ending *ending, uint64_t value,
                      int64_t count, char *out) {
    bool is_ready = spec->work == spec->out && !ending->divides && count > 0;
    rfi_store_bits(rfi_size_of(spec->out), out,
                   is_ready ? value : fold_result(*spec, ending, value, count));
}
