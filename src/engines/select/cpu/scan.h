/* One pass over a segment on the CPU, which keeps the elements that may be among its best. */
#pragma once

#include "cpu/isa.h"
#include "engines/select/cpu/list.h"
#include "engines/select/cpu/source.h"

#define rfi_scan_segment RFI_THIS_ISA(rfi_scan_segment)
#define rfi_scan_strip   RFI_THIS_ISA(rfi_scan_strip)

/* Returns the length at which the list is cut back. */
RFI_INLINE int64_t full_list(int64_t k) {
    return k + rfi_clamp(2 * k, 64, rfi_max(k / 2, 4096));
}

RFI_INLINE int64_t list_capacity(int64_t k, int64_t length) {
    return rfi_min(full_list(k) + SCAN_CHUNK, length) + SLACK;
}

/* Fills an empty list with the best `source->wanted` of positions [begin, end), and some others.
 * Returns a key that all in the list reach. */
uint64_t rfi_scan_segment(const scan_source *source, int64_t begin, int64_t end, survivors *list);

typedef struct scan_state {
    survivors list;
    uint64_t least, bound; /* All in the list reach `least`. A later element must reach `bound`. */
    bool is_over;          /* No later element can win. */
} scan_state;

/* A chunk's keys take this many entries, since zeros follow a short one. It is an odd count of
 * cache lines, so the chunks of a strip use all of the cache's sets. */
enum { CHUNK_ROOM = SCAN_CHUNK + 5 * SLACK };

/* A strip is up to MOST_TILE_LINES segments of one length, whose starts are `stride` bytes apart.
 */
typedef struct scan_strip {
    int32_t count;
    int64_t stride;
    const scan_source *sources;
    scan_state *scans; /* Each starts with an empty list, and zeros. */
    char *keys;        /* This has room for `count` chunks, rounded up to a multiple of SLACK. */
} scan_strip;

/* Scans all the segments of a strip together. */
void rfi_scan_strip(const scan_strip *strip, int64_t begin, int64_t end);
