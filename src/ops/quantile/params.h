/* The quantile problem and its kernels' settings, for host and device. */
#pragma once

#include "core/segments.h"

enum { QUANTILE_MOST = 64 };

/* These are rf_quantile_method's values. */
enum { QUANTILE_LINEAR, QUANTILE_LOWER, QUANTILE_HIGHER, QUANTILE_NEAREST, QUANTILE_MIDPOINT };

/* These three numbers turn a type's elements into keys. ranks.h has the formula. */
typedef struct quantile_order {
    uint64_t flip, bias;
    uint64_t top; /* This is the greatest key that is not a NaN's. */
} quantile_order;

typedef struct quantile_problem {
    rfi_type type;
    int32_t method, count; /* There are `count` quantiles. */
    bool interpolates;
    quantile_order order;
    uint64_t nan, empty; /* These are bits of the output's type. */
    rfi_segments segments;
    rfi_operand x, mask, out;
    double q[QUANTILE_MOST];      /* These ascend. */
    uint8_t slots[QUANTILE_MOST]; /* Each q has this place in a row of `out`. */
} quantile_problem;

/* With offsets on the device the host cannot know the lengths. short.cu takes the short segments,
 * and queues the rest for two launches of team.cu: one of small blocks for the medium ones, and one
 * of large blocks. That divides its blocks among the giants, and then gives each long one a
 * block. */
enum { QUANTILE_MEDIUM, QUANTILE_LONG, QUANTILE_GIANT, QUANTILE_UNQUEUED };
enum { QUANTILE_MOST_GIANTS = 256 };

/* The workspace then starts with this. One entry for each segment follows, so even segments that
 * overlap cannot overflow it: medium ones fill it from the front, and long ones from the back. */
typedef struct quantile_queues {
    uint64_t queued[QUANTILE_UNQUEUED], taken[QUANTILE_GIANT];
    int64_t giant_rows[QUANTILE_MOST_GIANTS];
    uint32_t giant_lengths[QUANTILE_MOST_GIANTS];
} quantile_queues;

RFI_INLINE int64_t *quantile_queue_entry(const quantile_problem *problem, quantile_queues *queues,
                                         int32_t queue, int64_t index) {
    int64_t *entries = (int64_t *)(queues + 1);
    return &entries[queue == QUANTILE_LONG ? problem->segments.rows.count - 1 - index : index];
}

/* short.cu gives a row some lanes of a warp, as many lanes as it needs, or a whole block. */
enum { QUANTILE_BY_LANES, QUANTILE_BY_LENGTH, QUANTILE_BY_BLOCK };
enum { QUANTILE_MOST_ITEMS = 32 }; /* A lane holds at most this many keys. */
enum { QUANTILE_SHORT_THREADS = 128, QUANTILE_SHORT_MOST_THREADS = 512 };

/* Its shared memory starts with scratch for folds. Each warp's sorted keys follow, and one spare
 * key that puts the next warp's in other banks. */
enum { QUANTILE_SCRATCH_BYTES = 2 * 32 * sizeof(uint32_t) };

RFI_INLINE int32_t quantile_run_bytes(int32_t size, int32_t items) {
    return (32 * items + 1) * (size == 8 ? 8 : 4);
}

typedef struct quantile_short_settings {
    uint32_t lanes; /* A row has this many, unless its length decides. */
    uint32_t rows;  /* A warp takes this many rows. */
    uint32_t longest_medium, longest_long, most_giants;
} quantile_short_settings;

/* A multiprocessor has registers for this many threads of team.cu. The kernel's launch bounds need
 * it as a macro. */
#define QUANTILE_RESIDENT_THREADS(size) ((size) == 4 ? 1024 : 768)

/* A team looks for two targets for each q: the elements on either side of its rank. */
typedef struct quantile_target {
    uint64_t least, most; /* Its key lies between these, both included. */
    uint32_t count;       /* So many elements do. */
    uint32_t rank;        /* It has this rank among them, */
    uint32_t row_rank;    /* and this one in the row. */
    int32_t range;        /* This is the range that holds it, or -1 if none needs to. */
} quantile_target;

/* A range of keys is cut into buckets. A key's offset is its distance from `least`, shifted by
 * `coarseness` to fit 32 bits. Its bucket is the offset, less the part of the hole before it,
 * shifted by `shift`. So all the offsets in the hole share a bucket. */
typedef struct quantile_range {
    uint64_t least, most;
    uint32_t coarseness, shift, hole_first, hole_last;
} quantile_range;

/* A round's tally is the counts of its buckets, then these words, then two for each range. */
enum {
    QUANTILE_PRESENT,
    QUANTILE_BELOW,
    QUANTILE_NANS,
    QUANTILE_TIES_BELOW, /* These two count the keys next to the range, if many were drawn. */
    QUANTILE_TIES_ABOVE,
    QUANTILE_SPARE,
    QUANTILE_TOTALS = 8
};
enum { QUANTILE_TALLIES = 3 };         /* A grid team uses so many in turn. */
enum { QUANTILE_CLUSTER_VECTORS = 3 }; /* A thread of a cluster sums at most so much of a tally. */

RFI_INLINE uint32_t quantile_tally_words(uint32_t buckets, int32_t count) {
    return buckets + QUANTILE_TOTALS + 4 * (uint32_t)count;
}

typedef struct quantile_team_settings {
    int32_t queue;        /* The launch serves this queue, and with the long one the giants. */
    uint32_t blocks;      /* Without a queue, a team has this many blocks. */
    uint32_t least_share; /* A block takes at least this many of a giant's elements. */
    uint32_t stages;      /* Each warp's ring has this many slots. */
    uint32_t capacity;    /* Each warp's list holds this many elements, and at least a tile. */
    uint32_t bucket_bits; /* A round has 2^bucket_bits buckets. */
    bool is_cluster;      /* Otherwise the blocks of a team are part of a cooperative grid. */
    bool are_distant;     /* The elements between the outermost q are too many to list. */
    float deviations;     /* A guess is widened by this many standard deviations, */
    float fill;           /* and its sample is large enough to fill this part of the lists. */

    /* A hole ends this many keys before the greatest magnitude. With 0 there is no hole. */
    uint64_t hole_margin;

    /* Shared memory starts with the rings, and these follow. */
    uint32_t lists_offset, tally_offset, targets_offset, ranges_offset, marks_offset;
    int64_t arrivals_offset, tallies_offset; /* These are in the workspace. */
} quantile_team_settings;
