/* The planner and the kernels agree here on how one launch divides attention among a GPU's blocks.
 *
 * The query heads of one KV head are packed into rows, token by token, and cut into query tiles. A
 * launch may also split each sequence's keys into parts (split-KV), whose results go to slots of
 * the workspace. A work item is one query tile with one part of the keys. */
#pragma once

#include "ops/attention/sequences.h"

typedef struct attention_settings {
    /* The launch takes only the sequences whose number of queries is in this range. */
    int32_t least_queries, most_queries;
    int32_t query_tile_rows;
    /* This many keys, counted over all the KV heads in progress, stay in L2. */
    int32_t section_keys;

    /* Each part has this many query tiles, enough for most_queries. It is 0 if the keys are not
     * split. */
    int32_t tiles_per_part;
    /* A part has at least this many keys, or exactly this many if wanted_parts is 0. */
    int32_t part_keys;
    int32_t wanted_parts; /* This counts the parts of all sequences together. */
    int32_t part_granule;
    uint32_t slots;
    int64_t entries_offset, lses_offset, outs_offset;

    int32_t stages;
    int32_t tma_box_rows;  /* It is 0 if the launch makes no TMA loads. */
    bool has_tile_counter; /* The counter lies at the start of the workspace. */
    float scale, v_scale;
    /* With a soft cap, a score is scale * tanh(cap_scale * q.k), so `scale` is the cap. */
    float cap_scale;
} attention_settings;

/* An entry says which slots hold the parts of a split sequence. */
typedef struct slot_entry {
    uint32_t first, parts;
} slot_entry;

typedef struct key_split {
    uint32_t parts, size;
} key_split;

/* Returns whether all sequences have the same lengths, which the host then knows. */
RFI_INLINE bool is_uniform(const attention_problem *problem) {
    return !(problem->q_offsets.size | problem->kv_offsets.size | problem->kv_lengths.size);
}

RFI_INLINE bool is_taken(const attention_settings *settings, const sequence *owner) {
    return owner->queries >= settings->least_queries && owner->queries <= settings->most_queries;
}

RFI_INLINE uint32_t count_keys(key_range keys) {
    return keys.end > keys.first ? (uint32_t)(keys.end - keys.first) : 0;
}

/* `all_keys` counts the keys in use over all the launch's sequences, so a long sequence among short
 * ones gets many parts. */
RFI_INLINE uint32_t choose_part_keys(const attention_settings *settings, int64_t all_keys) {
    int64_t even = settings->wanted_parts ? rfi_divide_up(all_keys, settings->wanted_parts) : 0;
    return (uint32_t)rfi_clamp(even, settings->part_keys, INT32_MAX);
}

/* Returns the size, in whole granules, with which `parts` parts cover the keys. There must be at
 * least one key. */
RFI_INLINE uint32_t even_part(const attention_settings *settings, uint32_t keys, uint32_t parts) {
    return ((keys - 1) / parts | (uint32_t)(settings->part_granule - 1)) + 1;
}

RFI_INLINE key_split split_keys(const attention_settings *settings, uint32_t part_keys,
                                uint32_t keys) {
    key_split split = {1, keys};
    if (!settings->tiles_per_part || keys <= part_keys)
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

/* A block of `warps` loops over work items, takes only one, or takes one part of its cluster's
 * keys. The loop costs registers, so it is compiled only where it is needed. */
enum { TAKES_MANY_ITEMS, TAKES_ONE_ITEM, TAKES_A_PART };

/* These are the kernels' shapes. A tile's rows lie in shared memory in columns of 128 bytes. */
enum {
    ATTENTION_COLUMN_BYTES = 128,

    WARPS_COUNT = 4,
    WARPS_ROWS = 16, /* Each warp has this many query rows. */
    WARPS_KEYS = 64,
    WARPS_MOST_STAGES = 4,
    WARPS_MOST_CLUSTER = 16,

    BULK_THREADS = 384,
    BULK_ROWS = 128,
    BULK_MOST_STAGES = 8,

    GENERAL_THREADS = 128,
    GENERAL_ROWS = 16,
    GENERAL_KEYS = 32,
    GENERAL_SLAB = 64, /* Shared memory holds this many features of each key at a time. */

    JOIN_THREADS = 128,
    JOIN_BATCH = 16, /* The join reads this many parts at a time. */
    MERGE_THREADS = 256,
    MERGE_LANES = 16,
};

RFI_INLINE int32_t tile_bytes(rfi_type type, int32_t rows, int32_t dim) {
    return rows * (int32_t)rfi_max(dim * rfi_size_of(type), ATTENTION_COLUMN_BYTES);
}

/* The stride counts floats. Its padding keeps a fragment's rows out of each other's banks. */
RFI_INLINE int32_t warps_epilogue_stride(int32_t dim) {
    return dim + 8;
}

RFI_INLINE int32_t bulk_keys(int32_t dim) {
    return dim > 128 ? 64 : 128;
}

RFI_INLINE int32_t bulk_query_stages(int32_t dim) {
    return dim > 128 ? 1 : 2;
}

/* Each stage holds one key tile or one value tile. */
RFI_INLINE int32_t bulk_stages(int32_t dim) {
    return dim > 64 ? 5 : BULK_MOST_STAGES;
}

RFI_INLINE int32_t general_slab_stride(rfi_type work) {
    return GENERAL_SLAB * rfi_size_of(work) + 16;
}
