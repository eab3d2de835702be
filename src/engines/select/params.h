/* The top-k problem and its kernels' settings, for host and device. */
#pragma once

#include "core/keys.h"
#include "core/segments.h"
#include "engines/select/faults.h"

enum { TOPK_BY_VALUE, TOPK_BY_INDEX, TOPK_ANY_ORDER }; /* rf_order's values */

typedef struct topk_problem {
    int64_t k;
    uint64_t flip;        /* see core/keys.h */
    uint64_t padding;     /* the bits of the type's worst value */
    uint32_t most_wanted; /* k, or the longest that a segment can be */
    rfi_type type;
    int32_t order;
    bool later_wins;
    rfi_segments segments;
    rfi_operand x, values, indices, mask, ids, row_k;
} topk_problem;

/* Most calls take whole contiguous rows and nothing optional. Kernels have a variant for them,
 * which a short row needs: testing for everything else would cost as much as selecting. */
RFI_INLINE bool topk_is_plain(const topk_problem *problem) {
    return problem->segments.rows.dims <= 1 && !problem->segments.windowed && !problem->mask.size &&
           !problem->ids.size && !problem->row_k.size && problem->x.step == problem->x.size &&
           problem->values.step == problem->values.size &&
           problem->indices.step == problem->indices.size;
}

/* With offsets on the device the host cannot know the lengths. The first kernel takes the short
 * segments and queues the rest: medium ones for a block each, and giant ones for a cluster. */
typedef struct topk_routing {
    uint32_t longest_kept, longest_medium;
} topk_routing;

/* The workspace then starts with the two queues' lengths. One entry per segment follows, so even
 * segments that overlap cannot overflow it: medium ones fill it from the front, giants
 * from the back. */
enum { TOPK_QUEUE_HEADER_BYTES = 128 };

enum {
    TOPK_WARP_MAX_K = 32,
    TOPK_WARPS = 4, /* in a block of warp.cu */
    TOPK_MERGE_THREADS = 512,
    TOPK_COPY_THREADS = 256,
    TOPK_COPY_SLOTS = 8, /* that each of them moves at a time */
};

/* A k too large to sort on chip leaves its ranks in the workspace, for merge.cu. */
typedef struct topk_spill {
    int64_t counts_offset; /* a uint32_t for each row */
    int64_t ranks_offset;
    int64_t row_capacity; /* 0 when results go straight to the outputs */
} topk_spill;

enum { TOPK_PLAIN, TOPK_GENERAL, TOPK_QUEUED }; /* the forms of team.cu */

/* How many threads of team.cu a multiprocessor has registers for. A macro, for
 * its launch bounds. */
#define TOPK_RESIDENT_THREADS(type, form)                                                          \
    ((type) == RFI_FLOAT64 || (type) == RFI_UINT64 ? 512 : (form) == TOPK_PLAIN ? 1024 : 768)

typedef struct topk_team_settings {
    topk_routing routing;
    uint32_t blocks, stages;
    uint32_t capacity;       /* of the survivor list */
    bool lists_all;          /* false when k is too large for that list */
    uint32_t sample_stride;  /* elements for each one sampled, at most */
    uint32_t run_bits;       /* 2^run_bits neighbours are sampled together */
    uint32_t prefetch_bytes; /* for each warp, from the start of a plain row */

    /* Grid teams only. Each has a tally in the workspace, and a region with buckets
     * and two lists. */
    uint32_t groups_per_block; /* of a pooled sample; 0 if too few blocks share a row to pool */
    int64_t tallies_offset, regions_offset, region_bytes;

    topk_spill spill;
} topk_team_settings;

typedef struct topk_tally {
    uint32_t listed;  /* survivors */
    uint32_t written; /* results that went out without being listed */
} topk_tally;

typedef struct topk_merge_settings {
    topk_spill from;
    int64_t to_offset;  /* of the ranks written; -1 for the outputs */
    int64_t run_length; /* of the sorted runs to merge in pairs; 0 to make the first runs */
    int64_t chunks;     /* in each row; a block makes one */
} topk_merge_settings;

typedef struct topk_copy_settings {
    uint32_t lane_bits; /* 2^lane_bits threads share a piece of a row */
    int64_t pieces;     /* in each row */
} topk_copy_settings;

enum { TOPK_PAIRS_THREADS = 256, TOPK_PAIRS_MOST_THREADS = 1024 };

typedef struct topk_pairs_settings {
    uint32_t lanes, rows; /* for each row, and in a block */
} topk_pairs_settings;

enum { TOPK_RADIX_THREADS = 512, TOPK_RADIX_DIGITS = 256 };
enum { TOPK_RADIX_COUNT, TOPK_RADIX_MOVE, TOPK_RADIX_WRITE }; /* the stages of radix.cu */

/* That each of its threads holds, and that its block sorts at a time. */
RFI_INLINE int32_t topk_radix_items(rfi_type type) {
    return rfi_size_of(type) == 8 ? 4 : 8;
}

RFI_INLINE uint32_t topk_radix_tile(rfi_type type) {
    return TOPK_RADIX_THREADS * (uint32_t)topk_radix_items(type);
}

/* In shared memory, before the tile's ranks. */
typedef struct topk_radix_tables {
    uint32_t of_warps[TOPK_RADIX_THREADS / 32][TOPK_RADIX_DIGITS];
    uint32_t begins[TOPK_RADIX_DIGITS], shifts[TOPK_RADIX_DIGITS], scratch[32];
} topk_radix_tables;

/* The workspace starts with the counts of each part's digits. */
typedef struct topk_radix_settings {
    uint32_t parts, part_length;    /* in each row, and of whole tiles */
    uint32_t shift;                 /* of the digit in a key */
    int64_t from_offset, to_offset; /* of the ranks */
} topk_radix_settings;
