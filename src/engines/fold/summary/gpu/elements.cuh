/* A team's loops over a run of elements: summarising them, and writing their softmax. A thread asks
 * for a batch of packs before it uses the first. */
#pragma once

#include "cuda/device/reals.cuh"
#include "cuda/device/unaligned.cuh"
#include "engines/fold/summary/gpu/team.cuh"

enum { MOST_IN_FLIGHT = 8 };

/* Returns how many elements a pack spans. */
RFI_INLINE int32_t pack_length(team_form form) {
    return form.vector / column_count(form);
}

typedef struct batch {
    pack packs[MOST_IN_FLIGHT];
    int64_t positions[MOST_IN_FLIGHT]; /* in x */
    uint32_t masks[MOST_IN_FLIGHT];    /* Each has a bit for each column that is present. */
    /* The run has this many elements from the first pack's on, and the packs lie `apart`. */
    int32_t left, apart;
} batch;

RFI_INLINE int64_t batch_length(team_form form, const team_job *job) {
    return packs_in_flight(form.vector) * job->groups * pack_length(form);
}

RFI_INLINE bool has_pack(const batch *of, int32_t pack) {
    return pack == 0 || pack * of->apart < of->left;
}

RFI_INLINE bool is_present(team_form form, const batch *of, int32_t pack, int32_t item) {
    if (form.spec.fold.masked)
        return of->masks[pack] >> item & 1;
    return form.read == SUMMARY_ALONG_UNALIGNED ? pack * of->apart + item < of->left
                                                : has_pack(of, pack);
}

RFI_INLINE uint64_t item_of(team_form form, const batch *of, int32_t pack, int32_t item) {
    return real_in(form.spec.fold.in, form.spec.fold.work, &of->packs[pack], item);
}

/* Finds the packs from element `at` of a run on. Those past its end repeat the first's place. */
RFI_INLINE batch place_batch(team_form form, const team_job *job, rfi_window run, int64_t at) {
    batch placed = {};
    placed.left = (int32_t)rfi_min(run.length - at, INT32_MAX);
    placed.apart = job->groups * pack_length(form);
#pragma unroll
    for (int32_t i = 0; i < packs_in_flight(form.vector); i++)
        placed.positions[i] =
            position_of(form.read == SUMMARY_ACROSS_IN_ORDER, job->problem,
                        run.start + at + (has_pack(&placed, i) ? i * placed.apart : 0));
    return placed;
}

RFI_INLINE batch load_batch(team_form form, const team_job *job, rfi_line x, rfi_window run,
                            int64_t at) {
    const fold_matrix *mask = &job->problem->mask;
    const int32_t size = rfi_size_of(form.spec.fold.in), count = packs_in_flight(form.vector);
    batch loaded = place_batch(form, job, run, at);
    x.step = form.read >= SUMMARY_ALONG ? size : x.step;
    if (form.read == SUMMARY_ALONG_UNALIGNED) {
        load_unaligned(size, form.vector, rfi_line_from(x, run.start), at, loaded.apart, run.length,
                       count, loaded.packs);
        return loaded;
    }
#pragma unroll
    for (int32_t i = 0; i < count; i++)
        load_pack_if(true, size, form.vector, rfi_at(x, loaded.positions[i]), &loaded.packs[i]);
    rfi_line flags = form.spec.fold.masked ? own_line(job, mask) : rfi_line{};
#pragma unroll
    for (int32_t i = 0; form.spec.fold.masked && i < count; i++)
#pragma unroll
        for (int32_t item = 0; item < form.vector; item++) {
            bool is_set = rfi_at(flags, loaded.positions[i])[item * mask->column_step];
            loaded.masks[i] |= (is_set && has_pack(&loaded, i)) << item;
        }
    issue_loads();
    return loaded;
}

/* In these loops, a column's summary takes every item of the batch that is of that column. */
#define FOR_ITEMS_OF(form, column, pack, item)                                                     \
    _Pragma("unroll") for (int32_t pack = 0; pack < packs_in_flight((form).vector); pack++)        \
        _Pragma("unroll") for (int32_t item = column; item < (column) + pack_length(form); item++)

/* `position` is that of the batch's first element in its segment. */
RFI_INLINE void take_fold(team_form form, const batch *from, int32_t column, uint32_t position,
                          summary *into) {
    fold_spec spec = form.spec.fold;
    partial folded = start_partial(spec);
    FOR_ITEMS_OF(form, column, pack, item) {
        uint64_t bits = element_in_words(rfi_size_of(spec.in), from->packs[pack].words, item);
        folded = extend_if(spec, is_present(form, from, pack, item), folded,
                           element_partial(spec, bits, pack * from->apart + item - column));
    }
    into->first = extend_partial(spec, into->first, shift_partial(spec, folded, position));
}

/* A term of a sum needs less accuracy than a result does, the further it is below m. */
RFI_INLINE uint64_t term_of(rfi_type work, uint64_t x, uint64_t m) {
    if (work == RFI_FLOAT64)
        return exp_below(work, x, m);
    return rfi_float_bits(rfi_rough_exp2((rfi_as_float(x) - rfi_as_float(m)) * 0x1.715476p0F));
}

RFI_INLINE void take_exponentials(team_form form, const batch *from, int32_t column,
                                  summary *into) {
    const rfi_type work = form.spec.fold.work;
    uint64_t values[MOST_IN_FLIGHT][MOST_REALS], m = into->first.value, sum = 0;
    FOR_ITEMS_OF(form, column, pack, item) {
        bool counts = is_present(form, from, pack, item);
        values[pack][item] = counts ? item_of(form, from, pack, item) : rfi_types[work].lowest;
        m = greater_real(work, m, values[pack][item]);
        into->first.tag += form.spec.fold.masked && counts;
    }
    m -= m == rfi_types[work].highest;
    FOR_ITEMS_OF(form, column, pack, item)
    sum = rfi_add(work, sum, term_of(work, values[pack][item], m));
    into->sum = rfi_multiply_add(work, into->sum, term_of(work, into->first.value, m), sum);
    into->first.value = m;
}

/* The items are float64. */
RFI_INLINE int32_t range_in_batch(team_form form, const batch *from, int32_t column) {
    double squares = 0;
    FOR_ITEMS_OF(form, column, pack, item) {
        double x = rfi_as_double(item_of(form, from, pack, item));
        squares = is_present(form, from, pack, item) ? fma(x, x, squares) : squares;
    }
    return range_of(squares);
}

/* Without a mask, a batch's first item is present, so only that can become the origin. */
RFI_INLINE void take_squares(team_form form, const batch *from, int32_t column, summary *into) {
    const rfi_type work = form.spec.fold.work;
    moments of = moments_in(work, *into);
    bool has_origin = of.count != 0;
    if (work == RFI_FLOAT64) {
        of.range = has_origin ? of.range : RANGE_TINY;
        of = widen_range(of, range_in_batch(form, from, column));
    }
    uint32_t taken = 0;
    FOR_ITEMS_OF(form, column, pack, item) {
        if (!is_present(form, from, pack, item))
            continue;
        double x = rfi_to_double(work, item_of(form, from, pack, item));
        x = work == RFI_FLOAT64 ? x * scale_of(of.range) : x;
        if (form.spec.fold.masked || (pack == 0 && item == column))
            of.origin = has_origin ? of.origin : x, has_origin = true;
        of.sum += x - of.origin;
        of.squares = fma(x - of.origin, x - of.origin, of.squares);
        taken++;
    }
    of.count += taken;
    if (work == RFI_FLOAT64 && has_origin)
        of = move_origin(of, mean_of(of));
    *into = summary_of_moments(of);
}

/* The run starts at `position` in its segment. */
RFI_INLINE void take_elements(team_form form, const team_job *job, rfi_window run,
                              uint32_t position, summary *mine) {
    rfi_line x = own_line(job, &job->problem->x);
    RFI_ROLLED
    for (int64_t at = job->group * pack_length(form); job->has_columns && at < run.length;
         at += batch_length(form, job)) {
        batch loaded = load_batch(form, job, x, run, at);
#pragma unroll
        for (int32_t column = 0; column < column_count(form); column++)
            if (form.spec.kind == SUMMARY_FOLD)
                take_fold(form, &loaded, column, position + at, &mine[column]);
            else if (form.spec.kind == SUMMARY_EXPONENTIALS)
                take_exponentials(form, &loaded, column, &mine[column]);
            else
                take_squares(form, &loaded, column, &mine[column]);
    }
}

/* An element's softmax does not depend on who writes it. So an unaligned run is written an element
 * at a time, which keeps the stores coalesced. */
RFI_INLINE team_form form_for_stores(team_form form) {
    if (form.read == SUMMARY_ALONG_UNALIGNED)
        form.read = SUMMARY_ACROSS, form.vector = 1;
    return form;
}

RFI_INLINE void store_softmax(team_form form, rfi_line out, int64_t position,
                              const uint64_t *values) {
    const fold_spec spec = form.spec.fold;
    pack packed = pack_reals(spec.work, spec.out, form.vector, values);
    out.step = form.read == SUMMARY_ALONG ? rfi_size_of(spec.out) : out.step;
    store_pack(rfi_size_of(spec.out), form.vector, rfi_at(out, position), &packed);
}

RFI_INLINE uint64_t softmax_of(team_form form, uint64_t x, uint64_t m, uint64_t normaliser) {
    const rfi_type work = form.spec.fold.work;
    if (form.output == SUMMARY_SOFTMAX)
        return rfi_multiply(work, exp_below(work, x, m), normaliser);
    return rfi_add(work, rfi_add(work, x, rfi_negate(work, m)), normaliser);
}

/* `whole` summarises the run's segment. The run was read a moment ago, so it is in a cache. */
RFI_INLINE void normalise(team_form form, const team_job *job, rfi_window run,
                          const summary *whole) {
    const bool is_log = form.output == SUMMARY_LOG_SOFTMAX;
    form = form_for_stores(form);
    rfi_line x = own_line(job, &job->problem->x), out = own_line(job, &job->problem->out);
    uint64_t normalisers[SUMMARY_MOST_COLUMNS];
#pragma unroll
    for (int32_t column = 0; column < column_count(form); column++)
        normalisers[column] = normaliser_of(is_log, form.spec.fold.work, whole[column]);
    RFI_ROLLED
    for (int64_t at = job->group * pack_length(form); job->has_columns && at < run.length;
         at += batch_length(form, job)) {
        batch loaded = load_batch(form, job, x, run, at);
#pragma unroll
        for (int32_t pack = 0; pack < packs_in_flight(form.vector); pack++) {
            uint64_t values[MOST_REALS];
#pragma unroll
            for (int32_t item = 0; item < form.vector; item++) {
                int32_t column = item % column_count(form);
                values[item] = softmax_of(form, item_of(form, &loaded, pack, item),
                                          whole[column].first.value, normalisers[column]);
                if (form.spec.fold.masked && !is_present(form, &loaded, pack, item))
                    values[item] = blank_of(is_log, form.spec.fold.work);
            }
            if (has_pack(&loaded, pack))
                store_softmax(form, out, loaded.positions[pack], values);
        }
    }
}

/* Writes the softmax of the elements from `begin` up to `end`, which are in no segment. */
RFI_INLINE void write_blanks(team_form form, const team_job *job, int64_t begin, int64_t end) {
    if (form.output == SUMMARY_RESULT || form.read == SUMMARY_ALONG)
        return;
    form = form_for_stores(form);
    uint64_t blanks[MOST_REALS];
#pragma unroll
    for (int32_t item = 0; item < form.vector; item++)
        blanks[item] = blank_of(form.output == SUMMARY_LOG_SOFTMAX, form.spec.fold.work);
    RFI_ROLLED
    for (int64_t at = begin + job->group; job->has_columns && at < end; at += job->groups)
        store_softmax(form, own_line(job, &job->problem->out),
                      position_of(form.read == SUMMARY_ACROSS_IN_ORDER, job->problem, at), blanks);
}
