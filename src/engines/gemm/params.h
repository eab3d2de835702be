/* The problem of matrix products, and its kernels' settings, for host and device. Every operation
 * is some number of groups, each one product of plain matrices.
 *
 * A product has three parts: the format of the weight b, a main loop over K, and an epilogue. Each
 * back end keeps its formats in formats/ and its epilogues in epilogues/, a small file each. */
#pragma once

#include "core/real.h"
#include "cuda/context.h"
#include "engines/fold/rows/params.h"
#include "engines/gemm/faults.h"
#include "engines/gemm/filter.h"
#include "engines/norm/params.h"
#include "engines/quantized/layout.h"

/* Where the groups come from. */
enum {
    GEMM_BATCH,   /* those of x's leading dimensions that do not merge into its rows */
    GEMM_OFFSETS, /* the segments, and one group each for the rows before and after them */
    GEMM_LISTS,
    /* These have a group for each expert, and a row for each pair that chose it: see gemm_choices.
     */
    GEMM_TO_EXPERTS,   /* a has a row for each token */
    GEMM_FROM_EXPERTS, /* a is the first form's `out`, and this `out` is in order of pairs */
};

/* What becomes of the accumulators once the main loop has ended. */
enum {
    GEMM_EPILOGUE_STORE,    /* adds the bias, and stores them in `out` */
    GEMM_EPILOGUE_ARGMAX,   /* keeps each row's greatest, and has no `out` */
    GEMM_EPILOGUE_FILTER,   /* lists the rows that pass each column's gate: see filter.h */
    GEMM_EPILOGUE_GATE,     /* stores silu(gate) * up, where b has the gate's rows and then up's */
    GEMM_EPILOGUE_RESIDUAL, /* adds what `store` would write to a residual, which may be `out` */
};

/* A kernel makes all of this constant. An absent tensor has the type -1. */
typedef struct gemm_spec {
    int16_t form, epilogue;
    rfi_type a, b, bias, work, out;
    packed_spec packed; /* If b is packed, its type is that of the plain codes. */
} gemm_spec;

/* Strides are in bytes. */
typedef struct gemm_matrix {
    char *first;
    int64_t row_stride, step;
} gemm_matrix;

/* out[rows, columns] = a[rows, K] b[columns, K]^T. The rows and columns are a GEMM's M and N. */
typedef struct gemm_group {
    gemm_matrix a, b, out;
    int64_t rows, columns, k;
    int64_t first_row; /* among all of a's; 0 for lists */
    int64_t gates;     /* The gate epilogue stores this many columns: see gemm_weight_row. */
    /* An expert's rows of a and of `out` lie where these lists of pairs say, or if one is NULL, in
     * order. A row of a may serve several pairs. */
    const int32_t *a_rows, *out_rows;
    rfi_reciprocal pairs_per_row;
    int64_t matrix; /* b's number in its stack */
    gemm_matrix residual;
} gemm_group;

/* Each token has chosen k experts, and pair p is choice p % k of token p / k. `order` lists the
 * pairs by expert, between the problem's offsets. Only `stream` does without the two. */
typedef struct gemm_choices {
    gemm_matrix experts; /* [tokens, k] */
    int32_t size;        /* of an id */
    uint32_t k;
    rfi_reciprocal per_token;
    const int32_t *order;
} gemm_choices;

/* This has the same layout as rf_matrix. */
typedef struct gemm_entry {
    char *data;
    int64_t rows, columns, row_stride, column_stride;
} gemm_entry;

enum { GEMM_A, GEMM_B, GEMM_OUT, GEMM_SIDES, GEMM_MOST_LISTED = 24 };

typedef struct gemm_problem {
    gemm_spec spec;
    int64_t groups;
    gemm_group whole; /* the first of a batch, or what the offsets cut */
    rfi_line bias;

    rfi_rows batch;
    rfi_operand a_batch, out_batch, residual_batch;
    bool normalises; /* The job's `norm` makes a, which has no place until rfi_place_normed. */

    rfi_line offsets;
    int64_t b_stride; /* from one segment's matrix to the next */
    gemm_choices choices;

    union {
        packed_scales scales; /* of a packed b, which is never listed */
        struct {
            const gemm_entry *tables[GEMM_SIDES]; /* NULL for one that is in gemm_job */
            int64_t first_listed;                 /* this launch's place in the caller's lists */
        };
    };
} gemm_problem;

/* A kernel that needs only the problem declares only that, and is quicker to launch. */
typedef struct gemm_job {
    gemm_problem problem;
    union {
        gemm_entry listed[GEMM_SIDES][GEMM_MOST_LISTED];
        reduce_problem ranking; /* the argmax of the product, as if it had been stored */
        gemm_filter filter;
        norm_problem norm;
    };
} gemm_job;

/* This is the start of a job that normalises. */
typedef struct gemm_normed_job {
    gemm_problem problem;
    norm_problem norm;
} gemm_normed_job;

RFI_INLINE bool gemm_has_experts(gemm_spec spec) {
    return spec.form == GEMM_TO_EXPERTS || spec.form == GEMM_FROM_EXPERTS;
}

/* Tells whether the problem is known, without reading index data, to have no result. */
RFI_INLINE bool gemm_is_empty(const gemm_problem *problem) {
    bool has_results = problem->whole.rows &&
                       (problem->whole.columns || problem->spec.epilogue == GEMM_EPILOGUE_ARGMAX);
    bool has_index_data = problem->spec.form == GEMM_OFFSETS || problem->spec.form == GEMM_LISTS;
    return problem->groups == 0 || (!has_index_data && !has_results);
}

RFI_INLINE fold_spec gemm_ranking_spec(gemm_spec spec) {
    fold_spec ranking = {RFI_OP_MAX, spec.work, spec.work, spec.work, true, false};
    return ranking;
}

RFI_INLINE rfi_line gemm_row(rfi_type type, gemm_matrix matrix, int64_t row, int64_t start) {
    rfi_line line = {matrix.first + row * matrix.row_stride + start * matrix.step, matrix.step,
                     rfi_size_of(type)};
    return line;
}

RFI_INLINE int64_t gemm_choice(const gemm_choices *choices, int64_t token, int64_t slot) {
    return rfi_load_index(choices->size, gemm_row(RFI_INT32, choices->experts, token, slot).first);
}

/* Returns the row of a that is the group's `row`. */
RFI_INLINE int64_t gemm_a_index(gemm_spec spec, const gemm_group *group, int64_t row) {
    return gemm_has_experts(spec) && group->a_rows
               ? rfi_divide_by((uint32_t)group->a_rows[row], group->pairs_per_row)
               : row;
}

RFI_INLINE rfi_line gemm_out_row(gemm_spec spec, const gemm_group *group, int64_t row,
                                 int64_t start) {
    return gemm_row(spec.out, group->out,
                    gemm_has_experts(spec) && group->out_rows ? group->out_rows[row] : row, start);
}

/* A gated product's columns take turns between runs of the gate's rows and runs of up's, so that
 * both halves of a result are made side by side. A GPU's runs are half a fragment, and the last is
 * padded. */
enum { GEMM_GATE_RUN = 8 };

RFI_INLINE void gemm_set_gates(gemm_group *group, int64_t gates) {
    group->gates = gates, group->columns = 2 * rfi_round_up(gates, GEMM_GATE_RUN);
}

/* Returns the row of b that is the group's `column`. Padding repeats the last. */
RFI_INLINE int64_t gemm_weight_row(gemm_spec spec, const gemm_group *group, uint32_t run,
                                   int64_t column) {
    if (spec.epilogue != GEMM_EPILOGUE_GATE)
        return column;
    uint64_t runs = (uint64_t)column / run;
    return rfi_min((int64_t)(runs / 2 * run + (uint64_t)column % run), group->gates - 1) +
           (runs % 2 ? group->gates : 0);
}

/* Returns the bytes of so many elements of a row of b. Packed ones make whole units. */
RFI_INLINE int64_t gemm_weight_bytes(gemm_spec spec, int64_t count) {
    return packed_code_bytes(spec.packed, count) * rfi_size_of(spec.b);
}

/* Tells whether the matrix's rows can be read 16 bytes at a time. */
RFI_INLINE bool gemm_is_aligned(rfi_type type, gemm_matrix matrix) {
    return matrix.step == rfi_size_of(type) &&
           ((uintptr_t)matrix.first | (uint64_t)matrix.row_stride) % 16 == 0;
}

RFI_INLINE bool gemm_tma_can_load_matrix(gemm_matrix matrix, int64_t rows, int64_t k) {
    return gemm_is_aligned(RFI_FLOAT16, matrix) &&
           rfi_tma_can_map_dimension(k, 2, matrix.row_stride) && rows <= INT32_MAX / 2;
}

/* Tells whether TMA can load all that a listed group of 16-bit matrices needs. */
RFI_INLINE bool gemm_tma_can_load(const gemm_group *group) {
    return !group->rows || !group->columns || !group->k ||
           (gemm_tma_can_load_matrix(group->a, group->rows, group->k) &&
            gemm_tma_can_load_matrix(group->b, group->columns, group->k));
}

/* Tensor cores take only what they can multiply exactly: every fp8 is a float16 and a bfloat16.
 * A packed element is first rounded to one. */
RFI_INLINE bool gemm_fits_tensor_cores(gemm_spec spec, int32_t arch) {
    return spec.work == RFI_FLOAT32 &&
           (spec.a == RFI_FLOAT16 || (spec.a == RFI_BFLOAT16 && arch >= 80)) &&
           (spec.b == spec.a || rfi_size_of(spec.b) == 1);
}

/* Every GPU kernel holds its accumulators in fragments of this many columns and rows of the result.
 */
enum { GEMM_FRAGMENT_COLUMNS = 16, GEMM_FRAGMENT_ROWS = 8, GEMM_FRAGMENT_BYTES = 512 };

/* On a GPU, K is cut into chunks. Each is summed from zero in one chain, which on the tensor cores
 * goes in steps of 16, and the chunks are added in order. Every main loop keeps to this, so a row
 * has the same bits in any batch. */
typedef struct gemm_order {
    int64_t chunk_k; /* It is a multiple of every main loop's K block. */
    int32_t chunks;
} gemm_order;

enum { GEMM_MOST_CHUNKS = 16 };

/* The argmax epilogue keeps each row's best result so far at the start of the workspace, from
 * zeros. */
typedef struct gemm_leader {
    uint64_t rank;         /* It is the result's key, and after a float32's, its column inverted. */
    uint32_t column, lock; /* Only float64 needs these. */
} gemm_leader;

enum { GEMM_STREAM_MOST_STAGES = 9 };
enum { GEMM_STREAM_MOST_WARPS = 16 }; /* A multiprocessor has registers for this many. */
enum { GEMM_NORM_VECTOR = 8 }; /* elements in a pack of the prologue, which takes 16-bit rows */

/* Returns the bytes from row to row of a K block. The padding puts them in different banks. */
RFI_INLINE int32_t gemm_stream_stride(int64_t row_bytes) {
    return (int32_t)row_bytes + 16;
}

enum { GEMM_TILE_COLUMNS = 128, GEMM_TILE_ROWS = 64, GEMM_TILE_THREADS = 256 };

/* A K block is this many bytes of a row in shared memory. The padding puts neighbouring rows in
 * different banks. */
enum { GEMM_TILE_BLOCK_K_BYTES = 128, GEMM_TILE_STRIDE = GEMM_TILE_BLOCK_K_BYTES + 16 };

enum { GEMM_TILE_STAGED_BYTES = (GEMM_TILE_ROWS + GEMM_TILE_COLUMNS) * GEMM_TILE_STRIDE };

/* Two blocks of float32 sums share a multiprocessor, so registers cannot hold the total of their
 * chunks. It follows the K block in shared memory. */
RFI_INLINE int32_t gemm_tile_total_bytes(gemm_spec spec, bool folds) {
    return folds && spec.work == RFI_FLOAT32 ? GEMM_TILE_ROWS * GEMM_TILE_COLUMNS * 4 : 0;
}

enum {
    GEMM_BULK_COLUMNS = 64, /* of each consumer warpgroup, of which there are up to three */
    GEMM_BULK_LAYER_K = 64, /* 16-bit elements of a layer: 128 bytes, the widest swizzle */
    GEMM_BULK_STEPS = 4,    /* of a layer, each one wgmma */
    GEMM_BULK_MOST_ROWS = 256,
    GEMM_BULK_WARP_ROWS = 16, /* Up to so many meet a decoded weight by mma.sync. */
    GEMM_BULK_MOST_STAGES = 12,
    /* Lists have tensor maps for this many tiles, and half as many stages, so that no load still
     * uses the next one. */
    GEMM_BULK_MAP_SLOTS = 16,
};

/* Tells whether the tensor cores need the weight decoded, in registers. */
RFI_INLINE bool gemm_decodes(gemm_spec spec) {
    return rfi_size_of(spec.a) == 2 && rfi_size_of(spec.b) == 1;
}

/* Returns the layers of a K block, for a tile of so many rows. TMA and the consumers spend time on
 * each of a stage's rows however short it is, so a decoded weight has several if a's leave room. */
RFI_INLINE int32_t gemm_bulk_layers(gemm_spec spec, int32_t rows) {
    if (!gemm_decodes(spec) || rows > 96)
        return 1;
    bool has_few_scales = spec.packed.block_shift > 5; /* Registers hold two stages of them. */
    return spec.packed.format == PACKED_INT4 && has_few_scales && rows <= 32 ? 4 : 2;
}

/* Returns the bytes of one of b's rows in a stage. */
RFI_INLINE int32_t gemm_bulk_weight_bytes(gemm_spec spec, int32_t rows) {
    int32_t columns = GEMM_BULK_LAYER_K * gemm_bulk_layers(spec, rows);
    return gemm_decodes(spec) ? (int32_t)gemm_weight_bytes(spec, columns) : 2 * columns;
}

RFI_INLINE int32_t gemm_bulk_stage_bytes(gemm_spec spec, int32_t rows, int32_t columns) {
    return columns * gemm_bulk_weight_bytes(spec, rows) +
           rows * GEMM_BULK_LAYER_K * 2 * gemm_bulk_layers(spec, rows);
}

/* The epilogue transposes this many rows of 16-bit results at a time, in shared memory. */
RFI_INLINE int32_t gemm_bulk_scratch_rows(int32_t rows) {
    return rows <= 128 ? rows : (rows + 31) / 32 * 16;
}

/* A kernel takes all the listed groups, those that TMA can load, or the rest. */
enum { GEMM_TAKES_ALL, GEMM_TAKES_TMA, GEMM_TAKES_REST };

/* Tiles go down a band of so many rows and then across, so that those in progress reuse what L2
 * holds. */
enum { GEMM_BAND_ROWS = 2048 };

/* These place the work items of a lone group. The tensor cores idle while `bulk` finds its next
 * one, so it is spared the divisions. */
typedef struct gemm_bands {
    uint32_t items, band_tiles, last_band, last_height;
    rfi_reciprocal per_split, per_band, per_last_height;
} gemm_bands;

typedef struct gemm_settings {
    gemm_order order;

    union {
        /* These are for `stream`, which would take longer over the quotients than its launch. */
        struct {
            int64_t down, across; /* strips in a group, or for a filter its clusters' tiles */
            int32_t columns;      /* of a strip */
            int32_t normed_bytes; /* of a in shared memory, before the rings */
            int32_t stage_bytes;
            int32_t prefetched_lines; /* of each row of a chunk */
        };
        gemm_bands bands;
    };

    int32_t takes;                       /* GEMM_TAKES_ */
    int32_t stages, prefetched_k_blocks; /* of `bulk` */
    int32_t runs_apart;     /* Experts' gated weights start this many runs of rows apart. */
    int32_t split_k;        /* 1, or with a block for each chunk, their number */
    int64_t split_k_offset; /* of their accumulators, in the workspace */
} gemm_settings;
