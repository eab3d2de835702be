/* Each thread takes a few packs of one row, and issues all their loads before it uses the first. It
 * computes its addresses before it waits for the previous kernel, so that under programmatic
 * dependent launch a small call has little left to do. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "engines/map/params.h"

/* Every field is a compile-time constant. */
typedef struct map_form {
    map_spec spec;
    bool b_varies; /* along a row */
    int32_t vector;
} map_form;

RFI_INLINE map_form copy_form(rfi_type word, int32_t vector) {
    return {{MAP_COPY, word, -1, word, word}, false, vector};
}

typedef struct thread_packs {
    int64_t item;
    char *a, *b, *out; /* of its first pack */
    uint32_t left;     /* elements from there to the end of its piece; 0 for an idle thread */
    uint32_t stride;   /* elements from pack to pack */
    bool is_elected;   /* this one thread reports its item's fault */
} thread_packs;

RFI_INLINE thread_packs find_thread_packs(map_form form, const map_problem *problem,
                                          const map_settings *settings) {
    uint32_t lanes = 1u << settings->lane_bits, lane = threadIdx.x & (lanes - 1);
    thread_packs own = {(block_number() * blockDim.x + threadIdx.x) >> settings->lane_bits};
    int64_t piece = divmod(&own.item, settings->pieces);
    int64_t row = divmod(&own.item, problem->rows.count);
    own.stride = lanes * form.vector;
    uint32_t most = own.stride * settings->packs;
    int64_t first = piece * most + lane * form.vector;
    own.left = own.item < problem->items
                   ? rfi_clamp(problem->length - first, 0, most - lane * form.vector)
                   : 0;
    own.is_elected = first == 0 && row == 0;
    own.a = pinned(rfi_line_of(&problem->rows, &problem->a, row, first).first);
    own.out = pinned(rfi_line_of(&problem->rows, &problem->out, row, first).first);
    if (form.spec.b >= 0)
        own.b = pinned(rfi_line_of(&problem->rows, &problem->b, row, first).first);
    return own;
}

RFI_INLINE pack map_pack(map_form form, int32_t count, const pack *a, const pack *b,
                         uint64_t number) {
    map_spec spec = form.spec;
    if (spec.op == MAP_COPY)
        return *a;
    uint64_t results[MOST_REALS];
#pragma unroll
    for (int32_t i = 0; i < count; i++)
        results[i] = map_element(spec.op, spec.work, real_in(spec.a, spec.work, a, i),
                                 form.b_varies ? real_in(spec.b, spec.work, b, i) : number);
    return pack_reals(spec.work, spec.out, count, results);
}

/* This maps the packs of `count` elements that start from `first` and end by `end`. Unless `reads`
 * is set, `a` counts as zeros. */
RFI_INLINE void map_packs(map_form form, int32_t count, int32_t packs, const map_problem *problem,
                          const thread_packs *own, uint32_t first, uint32_t end, bool reads,
                          uint64_t number) {
    int32_t a_size = rfi_size_of(form.spec.a), out_size = rfi_size_of(form.spec.out);
    int32_t b_size = form.b_varies ? rfi_size_of(form.spec.b) : 0;
    bool is_packed = form.vector > 1;
    pack a[MAP_MOST_PACKS] = {}, b[MAP_MOST_PACKS] = {};
#pragma unroll
    for (int32_t i = 0; i < packs; i++) {
        uint32_t at = first + i * own->stride;
        load_pack_if(reads & (at + count <= end), a_size, count,
                     own->a + at * (is_packed ? a_size : problem->a.step), &a[i]);
        if (form.b_varies)
            load_pack_if(at + count <= end, b_size, count,
                         own->b + at * (is_packed ? b_size : problem->b.step), &b[i]);
    }
    issue_loads();
#pragma unroll
    for (int32_t i = 0; i < packs; i++) {
        uint32_t at = first + i * own->stride;
        if (at + count > end)
            break;
        pack results = map_pack(form, count, &a[i], &b[i], number);
        store_pack(out_size, count, own->out + at * (is_packed ? out_size : problem->out.step),
                   &results);
    }
}

/* A pack that the row's end cuts short goes element by element. So does every pack, unless
 * `aligned` is set. */
RFI_INLINE void map_thread_packs(map_form form, const map_problem *problem, const thread_packs *own,
                                 bool reads, bool aligned) {
    map_spec spec = form.spec;
    uint64_t number = problem->number;
    if (spec.b >= 0 && !form.b_varies && own->left)
        number = rfi_cast(spec.b, spec.work, rfi_load_bits(rfi_size_of(spec.b), own->b));
    map_packs(form, form.vector, MAP_MOST_PACKS, problem, own, 0, aligned ? own->left : 0, reads,
              number);
    if (form.vector == 1 || (aligned && own->left % form.vector == 0))
        return;
    RFI_ROLLED
    for (uint32_t first = 0; first < own->left; first += own->stride) {
        uint32_t end = min(first + form.vector, own->left);
        RFI_ROLLED
        for (uint32_t at = first; at < end && (!aligned || end - first < form.vector); at++)
            map_packs(form, 1, 1, problem, own, at, end, reads, number);
    }
}

RFI_INLINE void map_packs_of_item(map_form form, const map_problem *problem,
                                  const rfi_context *context, thread_packs own, map_item item,
                                  rfi_fault fault, bool aligned) {
    if (fault.rule != RFI_FAULT_NONE && own.is_elected)
        report_fault(context, fault);
    own.a += item.a, own.out += item.out;
    if (!item.is_skipped)
        map_thread_packs(form, problem, &own, !item.is_zero, aligned);
}
