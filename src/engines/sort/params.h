/* The sorting problem and its kernels' settings, for host and device. */
#pragma once

#include "core/keys.h"
#include "core/segments.h"

/* The problem is a stable sort of each segment, greatest key first. The segments are whole rows, or
 * are cut by offsets, and the outputs are then cut likewise. Only a GPU takes `ids`, `later_wins`
 * or a k under the length, and only with whole rows. */
typedef struct sort_problem {
    int64_t k;     /* Only this many results of a segment are written. */
    uint64_t flip; /* core/keys.h explains this. */
    rfi_type type;
    bool later_wins;
    rfi_segments segments;
    rfi_operand x, values, indices, ids; /* The last two are optional. */
} sort_problem;

RFI_INLINE bool sort_is_plain(const sort_problem *problem) {
    return problem->segments.rows.dims <= 1 && !problem->segments.windowed && !problem->ids.size &&
           !problem->later_wins && problem->x.step == problem->x.size &&
           problem->values.step == problem->values.size &&
           problem->indices.step == problem->indices.size;
}

/* With offsets, every segment lies in row 0. */
typedef struct sort_segment {
    int64_t row, start;
    uint32_t length;
} sort_segment;

RFI_INLINE rfi_line sort_line(const sort_problem *problem, const rfi_operand *operand,
                              sort_segment segment) {
    return rfi_line_of(&problem->segments.rows, operand, segment.row, segment.start);
}

/* Copies every `stride`-th element from `first` to `end`, which no segment holds. */
RFI_INLINE void sort_leave_in_place(int32_t size, const sort_problem *problem, int64_t first,
                                    int64_t end, int64_t stride) {
    const rfi_operand *x = &problem->x, *values = &problem->values, *indices = &problem->indices;
    RFI_ROLLED
    for (int64_t i = first; i < end; i += stride) {
        rfi_store_bits(size, values->data + i * values->step,
                       rfi_load_bits(size, x->data + i * x->step));
        if (indices->size)
            rfi_store_index(indices->size, indices->data + i * indices->step, -1);
    }
}

enum { SORT_DIGIT_BITS = 8, SORT_RADIX = 1 << SORT_DIGIT_BITS, SORT_MOST_DIGITS = 8 };
enum { SORT_MOST_THREADS = 1024, SORT_CLASSES = 11 }; /* A team of class c has 2^c threads. */
enum { SORT_ROUTE_THREADS = 512, SORT_COUNT_THREADS = 512, SORT_COUNT_COLUMNS = 32 };

enum { SORT_PASS_THREADS = 512 }; /* A multiprocessor has registers for this many of radix.cu. */

/* A workspace starts with this, zeroed. */
typedef struct sort_header {
    uint64_t queued[SORT_CLASSES]; /* This counts the segments of each class. */
    uint64_t long_segments;        /* The high word counts them, and the low word their tiles. */
    uint32_t has_bad_offsets;
    uint32_t varying; /* Bit d is set if digit d varies within some long segment. */
    uint32_t tile_counters[SORT_MOST_DIGITS];
} sort_header;

/* This describes a segment between offsets that is too long for a block. */
typedef struct sort_long_segment {
    int64_t start;
    uint32_t length, first_tile;
} sort_long_segment;

enum { SORT_PLAIN, SORT_GENERAL, SORT_QUEUED }; /* These are the forms of merge.cu. */

/* The radix sort's passes alternate between a list in the workspace and a second one. That lies in
 * each segment's own part of the outputs, or contiguously over all of them, or in the workspace. */
enum { SORT_IN_OWN_ROW, SORT_OVER_OUTPUTS, SORT_IN_WORKSPACE };

/* All the steps of a plan have the same settings, but for `digit`. */
typedef struct sort_settings {
    uint32_t team_bits; /* This is the class of the rows, or the greatest that is queued. */
    uint32_t items;     /* A thread of the merge sort holds this many elements. */

    uint32_t tile;           /* The radix sort's tiles have this many elements. */
    uint32_t row_tiles;      /* Each whole row has this many tiles. */
    uint32_t digit;          /* The step sorts by this digit, or counts from it. */
    uint32_t counted_digits; /* The histograms hold this many digits at a time. */
    uint32_t second_list;
    uint32_t most_long;  /* Valid offsets cannot give more long segments, */
    uint32_t most_tiles; /* or more tiles. */

    /* Queue c, from 1 up, takes the entries from queue_entries >> c to queue_entries >> (c - 1).
     * Its segments are longer than items * 2^(c - 1), so they fit unless they overlap. */
    int64_t queue_entries;

    /* These are offsets in the workspace. The queues are done with before the lists are begun, so
     * both lie at `lists_offset`. */
    int64_t histograms_offset, status_offset, status_bytes, long_offset, owners_offset,
        lists_offset;
} sort_settings;

/* A list of the radix sort has the keys of all the elements, and then their positions. */
RFI_INLINE int64_t sort_element_count(const sort_problem *problem) {
    const rfi_segments *segments = &problem->segments;
    return segments->row_length * (segments->windowed ? 1 : segments->rows.count);
}

RFI_INLINE int64_t sort_key_bytes(const sort_problem *problem) {
    return (sort_element_count(problem) * problem->x.size + 127) & -128;
}

RFI_INLINE int64_t sort_list_bytes(const sort_problem *problem) {
    int64_t positions = problem->indices.size ? sort_element_count(problem) : 0;
    return sort_key_bytes(problem) + ((4 * positions + 127) & -128);
}
