/* Attention and the merge of its parts, as kernels see them. For host and device. */
#pragma once

#include "core/real.h"
#include "core/rows.h"
#include "ops/attention/faults.h"

enum { ATTENTION_MOST_DIM = 256 };

typedef struct attention_spec {
    rfi_type q, k, v, work; /* the result is of q's type */
} attention_spec;

/* [sequences or pages, tokens, heads, dim], in bytes. A ragged tensor's outer step is 0. */
typedef struct attention_view {
    char *data; /* NULL if it is absent */
    int64_t outer_step, token_step, head_step, step;
} attention_view;

typedef struct attention_problem {
    attention_spec spec;
    attention_view q, k, v, out, lse;
    int64_t kv_tokens; /* the room for each sequence's keys, or with kv_offsets for all of them */
    int32_t q_tokens;  /* each sequence's queries, or with q_offsets all of them */
    int32_t batch;
    int32_t kv_heads, group, dim; /* `group` query heads share each KV head */

    rfi_line q_offsets, kv_offsets, kv_lengths;
    rfi_line page_table; /* its first row */
    int64_t page_table_stride, max_pages, pages;
    int32_t page_size;

    bool causal;
    int32_t window;        /* INT32_MAX for none */
    int32_t split_size;    /* 0 leaves it to the back end */
    double scale, v_scale; /* k_scale is part of the first */
    double softcap;        /* 0 for none */
} attention_problem;

RFI_INLINE rfi_line attention_head(const attention_view *view, int32_t size, int64_t outer,
                                   int64_t token, int64_t head) {
    char *first =
        view->data + outer * view->outer_step + token * view->token_step + head * view->head_step;
    rfi_line line = {first, view->step, size};
    return line;
}

RFI_INLINE bool attention_is_empty(const attention_problem *problem) {
    bool has_sequences = problem->batch > 0 || problem->q_offsets.size;
    return !has_sequences || problem->q_tokens == 0 || problem->group == 0;
}

typedef struct merge_spec {
    rfi_type outs, lses, out, work;
} merge_spec;

/* The operands are the first part's. */
typedef struct merge_problem {
    merge_spec spec;
    rfi_rows rows;
    int64_t parts, dim;
    rfi_operand outs, lses, out, lse;
    int64_t outs_stride, lses_stride; /* in bytes, from part to part */
} merge_problem;
