/* One thread's share of a map: a few packs of one row, all asked for before the first is used. It
 * finds its addresses before it waits for the previous kernel, so that a small call has little left
 * to do. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "engines/map/params.h"

/* All constants. */
typedef struct map_form {
    map_spec spec;
    bool b_varies; /* along a row */
    int32_t vector;
} map_form;

RFI_INLINE map_form copy_form(rfi_type word, int32_t vector) {
    return {{MAP_COPY, word, -1, word, word}, false, vector};
}

typedef struct map_share {
    int64_t item;
    char *a, *b, *out; /* of its first pack */
    uint32_t left;     /* elements from there to the end of its piece; 0 for a thread to spare */
    uint32_t stride;   /* elements from pack to pack */
    bool speaks;       /* for its item */
} map_share;

RFI_INLINE map_share find_share(map_form form, const map_problem *problem,
                                const map_settings *settings) {
    uint32_t lanes = 1u << settings->lane_bits, lane = threadIdx.x & (lanes - 1);
    map_share share = {(block_number() * blockDim.x + threadIdx.x) >> settings->lane_bits};
    int64_t piece = divmod(&share.item, settings->pieces);
    int64_t row = divmod(&share.item, problem->rows.count);
    share.stride = lanes * form.vector;
    uint32_t most = share.stride * settings->turns;
    int64_t first = piece * most + lane * form.vector;
    share.left = share.item < problem->items
                     ? rfi_clamp(problem->length - first, 0, most - lane * form.vector)
                     : 0;
    share.speaks = first == 0 && row == 0;
    share.a = pinned(rfi_line_of(&problem->rows, &problem->a, row, first).first);
    share.out = pinned(rfi_line_of(&problem->rows, &problem->out, row, first).first);
    if (form.spec.b >= 0)
        share.b = pinned(rfi_line_of(&problem->rows, &problem->b, row, first).first);
    return share;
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

/* Packs of `count` elements, from `first` on, that end by `end`. Without `reads`, a is zeros. */
RFI_INLINE void map_packs(map_form form, int32_t count, int32_t turns, const map_problem *problem,
                          const map_share *share, uint32_t first, uint32_t end, bool reads,
                          uint64_t number) {
    int32_t a_size = rfi_size_of(form.spec.a), out_size = rfi_size_of(form.spec.out);
    int32_t b_size = form.b_varies ? rfi_size_of(form.spec.b) : 0;
    bool is_packed = form.vector > 1;
    pack a[MAP_MOST_TURNS] = {}, b[MAP_MOST_TURNS] = {};
#pragma unroll
    for (int32_t turn = 0; turn < turns; turn++) {
        uint32_t at = first + turn * share->stride;
        load_pack_if(reads & (at + count <= end), a_size, count,
                     share->a + at * (is_packed ? a_size : problem->a.step), &a[turn]);
        if (form.b_varies)
            load_pack_if(at + count <= end, b_size, count,
                         share->b + at * (is_packed ? b_size : problem->b.step), &b[turn]);
    }
    issue_loads();
#pragma unroll
    for (int32_t turn = 0; turn < turns; turn++) {
        uint32_t at = first + turn * share->stride;
        if (at + count > end)
            break;
        pack results = map_pack(form, count, &a[turn], &b[turn], number);
        store_pack(out_size, count, share->out + at * (is_packed ? out_size : problem->out.step),
                   &results);
    }
}

/* The pack that the row ends in goes element by element, as all do that are not `aligned`. */
RFI_INLINE void map_own_share(map_form form, const map_problem *problem, const map_share *share,
                              bool reads, bool aligned) {
    map_spec spec = form.spec;
    uint64_t number = problem->number;
    if (spec.b >= 0 && !form.b_varies && share->left)
        number = rfi_cast(spec.b, spec.work, rfi_load_bits(rfi_size_of(spec.b), share->b));
    map_packs(form, form.vector, MAP_MOST_TURNS, problem, share, 0, aligned ? share->left : 0,
              reads, number);
    if (form.vector == 1 || (aligned && share->left % form.vector == 0))
        return;
    RFI_ROLLED
    for (uint32_t first = 0; first < share->left; first += share->stride) {
        uint32_t end = min(first + form.vector, share->left);
        RFI_ROLLED
        for (uint32_t at = first; at < end && (!aligned || end - first < form.vector); at++)
            map_packs(form, 1, 1, problem, share, at, end, reads, number);
    }
}

RFI_INLINE void map_item_share(map_form form, const map_problem *problem,
                               const rfi_context *context, map_share share, map_item item,
                               rfi_fault fault, bool aligned) {
    if (fault.rule != RFI_FAULT_NONE && share.speaks)
        report_fault(context, fault);
    share.a += item.a, share.out += item.out;
    if (!item.is_skipped)
        map_own_share(form, problem, &share, !item.is_zero, aligned);
}
