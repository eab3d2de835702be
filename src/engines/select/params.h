/* The top-k problem and its kernels' settings, for host and device. */
#pragma once

#include "core/keys.h"
#include "core/segments.h"
#include "engines/select/faults.h"

enum { TOPK_BY_VALUE, TOPK_BY_INDEX, TOPK_ANY_ORDER }; /* These are rf_order's values. */

typedef struct topk_problem {
    int64_t k;
    uint64_t flip;        /* core/keys.h explains this. */
    uint64_t padding;     /* These are the bits of the type's worst value. */
    uint32_t most_wanted; /* This is k, or the longest that a segment can be if that is less. */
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
    TOPK_WARPS = 4, /* A block of warp.cu has this many warps. */
    TOPK_MERGE_THREADS = 512,
    TOPK_COPY_THREADS = 256,
    TOPK_COPY_SLOTS = 8, /* A thread of copy.cu moves this many results at a time. */
};

/* When k is too large to sort on chip, the teams leave their rank keys in the workspace for
 * merge.cu. */
typedef struct topk_spill {
    int64_t counts_offset; /* Each row has a uint32_t here. */
    int64_t ranks_offset;
    int64_t row_capacity; /* This is 0 when results go straight to the outputs. */
} topk_spill;

enum { TOPK_PLAIN, TOPK_GENERAL, TOPK_QUEUED }; /* These are the forms of team.cu. */

/* A multiprocessor has registers for this many threads of team.cu. The kernel's launch bounds
 * need it as a macro. */
#define TOPK_RESIDENT_THREADS(type, form)                                                          \
    ((type) == RFI_FLOAT64 || (type) == RFI_UINT64 ? 512 : (form) == TOPK_PLAIN ? 1024 : 768)

typedef struct topk_team_settings {
    topk_routing routing;
    uint32_t blocks, stages;
    uint32_t capacity;       /* The survivor list holds this many rank keys. */
    bool lists_all;          /* This is false when k is too large for that list. */
    uint32_t sample_stride;  /* The sample takes at least one element in this many. */
    uint32_t run_bits;       /* 2^run_bits neighbours are sampled together. */
    uint32_t prefetch_bytes; /* Each warp prefetches this much of a plain row's start. */

    /* Only grid teams use these. Each has a tally in the workspace, and a region with buckets
     * and two lists. */
    /* A block adds this many groups to a pooled sample, or 0 if the team has too few blocks to
     * pool. */
    uint32_t groups_per_block;
    int64_t tallies_offset, regions_offset, region_bytes;

    topk_spill spill;
} topk_team_settings;

typedef struct topk_tally {
    uint32_t listed;  /* This counts the survivors. */
    uint32_t written; /* This counts the results that went out without being listed. */
} topk_tally;

typedef struct topk_merge_settings {
    topk_spill from;
    int64_t to_offset; /* The launch writes its rank keys here, or to the outputs if this is -1. */
    /* It merges sorted runs of this length in pairs, or makes the first runs if this is 0. */
    int64_t run_length;
    int64_t chunks; /* Each row has this many chunks, and a block makes one. */
} topk_merge_settings;

typedef struct topk_copy_settings {
    uint32_t lane_bits; /* 2^lane_bits threads copy one piece of a row. */
    int64_t pieces;     /* Each row has this many pieces. */
    bool only_pads;     /* The results are already there. */
} topk_copy_settings;

enum { TOPK_PAIRS_THREADS = 256, TOPK_PAIRS_MOST_THREADS = 1024 };

typedef struct topk_pairs_settings {
    uint32_t lanes, rows; /* A row has `lanes` threads, and a block has `rows` rows. */
} topk_pairs_settings;
