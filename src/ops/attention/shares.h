/* How one launch shares out attention among a GPU's blocks. For planner and kernels.
 *
 * The query heads of one KV head are packed into rows, token by token, and cut into tiles. A launch
 * may also split each sequence's keys into parts, whose results go to slots of the workspace. */
#pragma once

#include "ops/attention/sequences.h"

typedef struct attention_settings {
    int32_t least_queries, most_queries; /* of the sequences that this launch takes */
    int32_t tile_rows;
    int32_t section_keys; /* as many, over all KV heads in hand, as stay in L2 */

    int32_t split_tiles;  /* for each part, enough for most_queries; 0 if keys are not split */
    int32_t part_keys;    /* the least in a part, or without wanted_parts the exact number */
    int32_t wanted_parts; /* of all sequences together */
    int32_t part_granule;
    uint32_t slots;
    int64_t entries_offset, lses_offset, outs_offset;

    int32_t stages;
    int32_t box_rows;   /* of a bulk copy; 0 if there are none */
    bool takes_tickets; /* from a counter at the start of the workspace */
    float scale, v_scale;
    float cap_scale; /* with a soft cap, which `scale` then is, what comes before the tanh */
} attention_settings;

/* Where a split sequence's parts are. */
typedef struct slot_entry {
    uint32_t first, parts;
} slot_entry;

typedef struct key_split {
    uint32_t parts, size;
} key_split;

/* Whether all sequences have the same lengths, which the host knows. */
RFI_INLINE bool is_uniform(const attention_problem *problem) {
    return !(problem->q_offsets.size | problem->kv_offsets.size | problem->kv_lengths.size);
}

RFI_INLINE bool is_taken(const attention_settings *settings, const sequence *owner) {
    return owner->queries >= settings->least_queries && owner->queries <= settings->most_queries;
}

RFI_INLINE uint32_t count_keys(key_range keys) {
    return keys.end > keys.first ? (uint32_t)(keys.end - keys.first) : 0;
}

/* `all_keys` are in use in the launch's sequences. A long one among short ones gets many parts. */
RFI_INLINE uint32_t choose_part_keys(const attention_settings *settings, int64_t all_keys) {
    int64_t even = settings->wanted_parts ? rfi_divide_up(all_keys, settings->wanted_parts) : 0;
    return (uint32_t)rfi_clamp(even, settings->part_keys, INT32_MAX);
}

/* The size of `parts` that cover at least one key. */
RFI_INLINE uint32_t even_part(const attention_settings *settings, uint32_t keys, uint32_t parts) {
    return ((keys - 1) / parts | (uint32_t)(settings->part_granule - 1)) + 1;
}

RFI_INLINE key_split split_keys(const attention_settings *settings, uint32_t part_keys,
                                uint32_t keys) {
    key_split split = {1, keys};
    if (!settings->split_tiles || keys <= part_keys)
        return split;
    split.size = part_keys;
    if (settings->wanted_parts)
        split.size = even_part(settings, keys, keys / part_keys);
    split.parts = (keys - 1) / split.size + 1;
    return split;
}

RFI_INLINE int64_t rows_in_slot(const attention_problem *problem,
                                const attention_settings *settings) {
    return (int64_t)settings->most_queries * problem->kv_heads * problem->group;
}

/* What a block does. A loop over shares costs registers, and the parts are a cluster's. */
enum { TAKES_MANY_SHARES, TAKES_ONE_SHARE, TAKES_A_PART };

/* The kernels' shapes. A tile's rows lie in shared memory in columns of 128 bytes. */
enum {
    ATTENTION_COLUMN_BYTES = 128,

    WARPS_COUNT = 4,
    WARPS_ROWS = 16, /* of each */
    WARPS_KEYS = 64,
    WARPS_MOST_STAGES = 4,
    WARPS_MOST_CLUSTER = 16,

    BULK_THREADS = 384,
    BULK_ROWS = 128,
    BULK_MOST_STAGES = 8,

    GENERAL_THREADS = 128,
    GENERAL_ROWS = 16,
    GENERAL_KEYS = 32,
    GENERAL_SLAB = 64, /* features of the keys in shared memory at a time */

    JOIN_THREADS = 128,
    JOIN_BATCH = 16, /* parts read at a time */
    MERGE_THREADS = 256,
    MERGE_LANES = 16,
};

RFI_INLINE int32_t tile_bytes(rfi_type type, int32_t rows, int32_t dim) {
    return rows * (int32_t)rfi_max(dim * rfi_size_of(type), ATTENTION_COLUMN_BYTES);
}

/* In floats. The padding keeps a fragment's rows out of each other's banks. */
RFI_INLINE int32_t warps_outlet_stride(int32_t dim) {
    return dim + 8;
}

RFI_INLINE int32_t bulk_keys(int32_t dim) {
    return dim > 128 ? 64 : 128;
}

RFI_INLINE int32_t bulk_query_stages(int32_t dim) {
    return dim > 128 ? 1 : 2;
}

/* Each holds a tile of keys or of values. */
RFI_INLINE int32_t bulk_stages(int32_t dim) {
    return dim > 64 ? 5 : BULK_MOST_STAGES;
}

RFI_INLINE int32_t general_slab_stride(rfi_type work) {
    return GENERAL_SLAB * rfi_size_of(work) + 16;
}
