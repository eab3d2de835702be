/* These functions bring a tile of keys or values from any layout into one that the inner loops
 * read. */
#pragma once

#include "cpu/chunks.h"
#include "ops/attention/cpu/tasks.h"

/* A copy prefetches this far. */
enum { KEYS_AHEAD = 4 };

/* These pointers address the first head of each key and of its value. The last key is repeated to
 * fill the tile. */
typedef struct kv_tile {
    int32_t first, count;
    const char *keys[TILE_KEYS], *values[TILE_KEYS];
} kv_tile;

/* A buffer holds rows of the working type, padded with zeros. */
typedef struct row_buffer {
    lanes *first;
    /* A row has `vectors` vectors, and starts `stride` vectors after the row before. */
    int32_t vectors, stride;
} row_buffer;

/* The padded size is a whole number of vectors and of strips, in either working type. */
static int32_t padded_dim(const attention_problem *problem) {
    return (int32_t)rfi_round_up(problem->dim, sizeof(simd) / 4);
}

/* The padding keeps rows out of each other's cache sets. */
static row_buffer shape_rows(const attention_problem *problem) {
    int32_t vectors = padded_dim(problem) * rfi_size_of(problem->spec.work) / (int32_t)sizeof(simd);
    return (row_buffer){NULL, vectors, vectors + RFI_CACHE_LINE / (int32_t)sizeof(simd)};
}

/* A tile ends at a multiple of TILE_KEYS. `keys` must not be empty. check_indices has passed the
 * page table, but another thread may have changed it since, so a bad page is read as page 0. */
static void locate_kv_tile(const attention_problem *problem, const sequence *owner, key_range keys,
                           kv_tile *tile) {
    int32_t count = (int32_t)rfi_min(keys.end - keys.first, TILE_KEYS - keys.first % TILE_KEYS);
    tile->first = keys.first;
    tile->count = count;
    for (int32_t i = 0; i < count;) {
        key_place place = find_key(problem, owner, (uint32_t)(keys.first + i), &(rfi_fault){0});
        place.outer = (int32_t)rfi_max(place.outer, 0);
        int64_t run = problem->page_table.size ? problem->page_size - place.token : count;
        const char *key = attention_head(&problem->k, 0, place.outer, place.token, 0).first;
        const char *value = attention_head(&problem->v, 0, place.outer, place.token, 0).first;
        run = rfi_min(run, count - i);
        for (int64_t token = 0; token < run; token++, i++) {
            tile->keys[i] = key + token * problem->k.token_step;
            tile->values[i] = value + token * problem->v.token_step;
        }
    }
    for (int32_t i = count; i < TILE_KEYS; i++) {
        tile->keys[i] = tile->keys[count - 1];
        tile->values[i] = tile->values[count - 1];
    }
}

/* Tells whether a head is fp8 that makes whole vectors of float16. */
static bool can_stage(const attention_problem *problem, rfi_type type, int64_t step) {
    return is_staged(type) && step == 1 && problem->spec.work == RFI_FLOAT32 &&
           problem->dim % simd_lanes(2) == 0;
}

RFI_INLINE void stage_head(rfi_type type, const char *head, int32_t dim, lanes *halves) {
    if (type == RFI_FLOAT8_E4M3FN)
        halves_of_fp8(RFI_FLOAT8_E4M3FN, false, head, dim, halves);
    else
        halves_of_fp8(RFI_FLOAT8_E5M2, false, head, dim, halves);
}

static void widen_fp8_head(rfi_type type, const char *head, int32_t dim, lanes *row) {
    lanes halves[ATTENTION_MOST_DIM * sizeof(uint16_t) / sizeof(simd)];
    stage_head(type, head, dim, halves);
    for (int32_t at = 0; at < dim / simd_lanes(4); at++)
        row[at] = load_vector(type == RFI_FLOAT8_E4M3FN ? type : RFI_FLOAT16,
                              (const char *)halves + at * vector_bytes(RFI_FLOAT16));
}

static void widen_head(const attention_problem *problem, rfi_type type, rfi_line head,
                       int32_t vectors, lanes *row) {
    rfi_type work = problem->spec.work;
    row[vectors - 1] = row[rfi_max(vectors - 2, 0)] = lanes_splat(work, 0);
    rfi_cast_chunk(type, head, work, rfi_chunk_line(work, row), problem->dim);
}

static void clear_rows(row_buffer rows, int64_t first, int64_t end) {
    memset(rows.first + first * rows.stride, 0,
           (size_t)((end - first) * rows.stride) * sizeof(lanes));
}

static prefetch_queue queue_heads(const attention_problem *problem, rfi_type type, int64_t step,
                                  head_list heads, int32_t count) {
    int32_t size = rfi_size_of(type);
    return (prefetch_queue){heads, step == size ? count : 0, problem->dim * size};
}

/* Rows of zeros fill the last strip. */
static void copy_heads(const attention_problem *problem, rfi_type type, int64_t step,
                       head_list heads, int32_t count, row_buffer copy) {
    int32_t size = rfi_size_of(type);
    prefetch_queue later = queue_heads(problem, type, step, heads, count);
    prefetch_heads(&later, KEYS_AHEAD);
    for (int32_t key = 0; key < count; key++) {
        prefetch_heads(&later, 1);
        rfi_line head = {(char *)heads.tokens[key] + heads.offset, step, size};
        if (can_stage(problem, type, step))
            widen_fp8_head(type, head.first, problem->dim, copy.first + key * copy.stride);
        else
            widen_head(problem, type, head, copy.vectors, copy.first + key * copy.stride);
    }
    clear_rows(copy, count, rfi_round_up(count, STRIP));
}

/* The narrow loops have brought the heads as far as L2. */
RFI_INLINE void stage_heads(rfi_type type, head_list heads, int32_t count, int32_t dim,
                            row_buffer copy) {
    for (int32_t key = 0; key < count; key++) {
        const char *head = head_of(heads, key);
        const char *later = head_of(heads, (int32_t)rfi_min(key + KEYS_AHEAD, count - 1));
        lanes *halves = copy.first + key * copy.stride;
        int32_t at = 0;
        for (; at + RFI_CACHE_LINE <= dim; at += RFI_CACHE_LINE) {
            rfi_prefetch_to_l1(later, at);
            halves_of_fp8(type, false, head + at, RFI_CACHE_LINE, halves + at / simd_lanes(2));
        }
        halves_of_fp8(type, false, head + at, dim - at, halves + at / simd_lanes(2));
    }
}

/* Points `operand` at a copy, listed in `copied`, unless the narrow loops can read it as it is. */
static void make_readable(const attention_problem *problem, int64_t step, row_buffer copy,
                          const char *const *copied, narrow_operand *operand) {
    rfi_type type = operand->type, work = problem->spec.work;
    bool widens = type == work || (rfi_size_of(type) == 2 && work == RFI_FLOAT32);
    if (widens && step == rfi_size_of(type) && problem->dim == padded_dim(problem))
        return;
    if (can_stage(problem, type, step)) {
        int32_t count = (int32_t)rfi_round_up(operand->count, SPAN);
        if (type == RFI_FLOAT8_E4M3FN)
            stage_heads(RFI_FLOAT8_E4M3FN, operand->now, count, problem->dim, copy);
        else
            stage_heads(RFI_FLOAT8_E5M2, operand->now, count, problem->dim, copy);
    } else {
        copy_heads(problem, type, step, operand->now, operand->count, copy);
        operand->type = work;
    }
    operand->now = (head_list){copied, 0};
}
