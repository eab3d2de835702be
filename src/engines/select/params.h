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
    TOPK_MERGE_THREADS = 256, /* The launch that sorts the first runs has twice as many. */
    TOPK_MERGE_RUN = 15,      /* A thread merges this many. An odd number spreads over the banks. */
    TOPK_COPY_THREADS = 256,
    TOPK_COPY_SLOTS = 8, /* A thread of copy.cu moves this many results at a time. */
};

/* These are the forms of the kernels. A team may serve a queue, and warps may take rows that are
 * neighbouring columns in memory. */
enum { TOPK_PLAIN, TOPK_GENERAL, TOPK_QUEUED, TOPK_COLUMNS };

enum { TOPK_LANE_THREADS = 128, TOPK_LANE_MAX_K = 32, TOPK_LANE_MAX_LENGTH = 65535 };

enum { TOPK_ALONE, TOPK_STAGED, TOPK_SPLIT }; /* These are the forms of lane.cu. */

#define TOPK_IS_WIDE(type) ((type) == RFI_FLOAT64 || (type) == RFI_UINT64)

/* A block that splits rows has registers for this many threads. Launch bounds need a macro. */
#define TOPK_SPLIT_MOST_THREADS(type) (TOPK_IS_WIDE(type) ? 512 : 1024)
enum { TOPK_SPLIT_MAX_K = 4 }; /* For a greater k the networks cost more than warp.cu's passes. */

typedef struct topk_lane_settings {
    /* Only the staged form uses these four. The first two count shared memory. */
    uint32_t warp_bytes, row_bytes;
    /* A row of an even number of vectors has a gap of one after it, which spreads the lanes over
     * the banks. This is a fraction of 2^32. */
    uint32_t gaps_per_vector;
    uint32_t rows_per_result; /* This is a fraction of 2^16. */

    /* A block that splits rows has `groups` groups of `columns` rows, with 2^member_bits threads
     * for each row. */
    uint32_t groups, columns, member_bits;
} topk_lane_settings;

enum { TOPK_WARP_MOST_LISTED = 1024 };
/* A row fills one word of hits for each lane, or one chunk, or it is longer. */
enum { TOPK_ONE_WORD, TOPK_ONE_CHUNK, TOPK_MANY_CHUNKS };

/* It takes 16 columns of a narrow type to fill a sector. Launch bounds need a macro. */
#define TOPK_WARP_MOST_THREADS(type, form)                                                         \
    ((form) == TOPK_COLUMNS && (type) != RFI_FLOAT32 && (type) != RFI_UINT32 &&                    \
             !TOPK_IS_WIDE(type)                                                                   \
         ? 512                                                                                     \
         : 256)

/* These are warp.cu's constants. */
typedef struct topk_warp_shape {
    rfi_type type;
    int32_t form, extent;
    int32_t vectors; /* A lane has this many for each word of hits. */
    int32_t slots;   /* It has this many groups, and as many of the list's survivors. */
    int32_t sorted;  /* It has this many of the results when they are sorted by a network, or 0. */
} topk_warp_shape;

RFI_INLINE int32_t topk_warp_index_bytes(topk_warp_shape of) {
    return of.extent == TOPK_MANY_CHUNKS ? 4 : 2;
}

RFI_INLINE int32_t topk_warp_list_bytes(topk_warp_shape of) {
    return 32 * of.slots * topk_warp_index_bytes(of);
}

typedef struct topk_warp_settings {
    topk_routing routing;
    uint32_t turns;      /* A chunk has at most this many vectors for each lane. */
    uint32_t warp_bytes; /* A warp has this much shared memory, for its list, chunk and hits. */
    uint32_t rows_ahead; /* A warp prefetches the row that is this much later, unless this is 0. */
} topk_warp_settings;

/* Each row has a list of rank keys in the workspace. */
typedef struct topk_lists {
    int64_t counts_offset; /* Each row has a uint32_t here. */
    int64_t ranks_offset;
    int64_t row_capacity; /* This is 0 if there are no such lists. */
} topk_lists;

enum { TOPK_WINDOW_BYTES = 24 };

/* guess.cu leaves each row a window, sieve.cu its candidates, and radix_select.cu reads both. */
typedef struct topk_sieve {
    int64_t windows_offset;
    topk_lists candidates;
} topk_sieve;

enum { TOPK_GUESS_MOST_THREADS = 1024, TOPK_SIEVE_THREADS = 256, TOPK_SIEVE_MOST_ROWS = 32 };
enum { TOPK_SIEVE_WAITING = 3072 }; /* A block has room for this many hits. */
enum { TOPK_SIEVE_BLOCKS = 4 };     /* A multiprocessor has registers for this many. */

typedef struct topk_guess_settings {
    topk_sieve sieve;
    uint32_t sample_stride, run_bits; /* topk_team_settings explains these. */
} topk_guess_settings;

typedef struct topk_sieve_settings {
    topk_sieve sieve;
    uint32_t rows, members; /* A tile has `rows` rows, and `members` threads for each. */
    uint32_t row_groups;    /* So many tiles lie side by side. */
    uint32_t tiles;         /* A block takes this many, one after another. */
    uint32_t room;          /* So many of a row's hits can wait in shared memory. */
} topk_sieve_settings;

enum { TOPK_COLUMNS_THREADS = 256, TOPK_COLUMNS_SLOTS = 16 }; /* A thread writes this many. */

typedef struct topk_columns_settings {
    topk_lists from;
    int64_t row_groups; /* These three are as in the sieve. */
    uint32_t rows, members;
} topk_columns_settings;

enum { TOPK_SIEVE_MOST_ITEMS = 32 };

/* A thread of sieve.cu takes this many elements. */
RFI_INLINE int32_t topk_sieve_items(rfi_type type) {
    return rfi_size_of(type) == 8 ? 12 : TOPK_SIEVE_MOST_ITEMS;
}

/* A multiprocessor has registers for this many threads of team.cu. The kernel's launch bounds
 * need it as a macro. */
#define TOPK_RESIDENT_THREADS(type, form)                                                          \
    (TOPK_IS_WIDE(type) ? 512 : (form) == TOPK_PLAIN ? 1024 : 768)

typedef struct topk_team_settings {
    topk_routing routing;
    uint32_t blocks, stages;
    uint32_t capacity;       /* The survivor list holds this many rank keys. */
    bool lists_all;          /* This is false when k is too large for that list. */
    uint8_t bounding_lanes;  /* gpu/team_staged.cuh explains this. */
    uint32_t sample_stride;  /* The sample takes at least one element in this many. */
    uint32_t run_bits;       /* 2^run_bits neighbours are sampled together. */
    uint32_t prefetch_bytes; /* Each warp prefetches this much of a plain row's start. */

    uint32_t slices_offset; /* A cluster has its topk_slice_tables here, in shared memory. */

    /* Only grid teams use these. Each has a count of arrivals and a tally in the workspace, and a
     * region with buckets and two lists. */

    /* A block adds this many groups to a pooled sample, or 0 if the team has too few blocks to
     * pool. */
    uint32_t groups_per_block;
    uint32_t region_bytes;
    int64_t arrivals_offset, tallies_offset, regions_offset;

    /* Only radix_select.cu uses these. It spills results that merge.cu is to order. */
    topk_sieve sieve;
    topk_lists spill;
} topk_team_settings;

enum { TOPK_SLICES = 256, TOPK_MOST_BLOCKS = 16 }; /* These are a cluster's. */

/* The blocks' counts are padded with zeros to a multiple of this many rows, which are read
 * together. */
enum { TOPK_COUNT_ROWS = 4 };

RFI_INLINE uint32_t topk_count_rows(uint32_t blocks) {
    return (blocks + TOPK_COUNT_ROWS - 1) / TOPK_COUNT_ROWS * TOPK_COUNT_ROWS;
}

/* gpu/slices.cuh explains these. Each block's counts follow them. */
typedef struct topk_slice_tables {
    uint32_t counts[TOPK_SLICES];    /* These are the block's own. */
    uint32_t places[TOPK_SLICES];    /* Its next survivor of each slice goes here. */
    uint32_t edges[TOPK_SLICES + 1]; /* Slice s has the places from edges[s] to edges[s + 1]. */
    uint32_t owned_begin, owned_end;
    uint32_t last_begin;         /* The owned places before this are surely results. */
    uint32_t wanted_end, unused; /* The last slice that is wanted ends here. */
    uint64_t barriers[3];
    uint64_t bounds[TOPK_MOST_BLOCKS][2]; /* gpu/team_staged.cuh has the blocks exchange these. */
} topk_slice_tables;

typedef struct topk_tally {
    uint32_t listed;  /* This counts the survivors. */
    uint32_t written; /* This counts the results that went out without being listed. */
} topk_tally;

typedef struct topk_merge_settings {
    topk_lists from;
    int64_t to_offset;  /* The launch writes its rank keys here, or to the outputs if this is -1. */
    int64_t run_length; /* It merges sorted runs of this length in pairs, after the first. */
    uint32_t chunk;
    int64_t chunks; /* Each row has this many chunks of that length, and a block makes one. */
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
