/* A warp's row in warp.cu, and the chunk of it that is staged in shared memory.
 *
 * An element's index is its place in reading order, counted from the first vector. When later
 * positions win ties the row is read backwards, so a lower index always wins. Whatever is absent,
 * by the mask or beyond the row's ends, is staged as the worst value that there is. */
#pragma once

#include "engines/select/gpu/results.cuh"
#include "engines/select/gpu/staged.cuh"

/* These are the kernel's constants. topk_warp_shape explains them. */
typedef topk_warp_shape shape;

typedef struct warp_row {
    const topk_problem *problem;
    topk_segment segment;
    span indices; /* Its `origin` serves only a row that is staged in vectors. */
    bool has_vectors, is_backwards;
    char *chunk, *list;
    uint32_t *hits;
    uint32_t first, turns; /* The chunk starts at this index, and has so many vectors a lane. */
    uint32_t rows_ahead;
} warp_row;

RFI_INLINE uint32_t turn_length(shape of) {
    return WARP_SIZE * per_vector(rfi_size_of(of.type));
}

RFI_INLINE turns chunk_turns(shape of, const warp_row *row) {
    return {(vector *)row->chunk, WARP_SIZE, row->first / per_vector(rfi_size_of(of.type)),
            WARP_SIZE, row->turns};
}

/* `shared` is the memory of the warp that selects from this row. */
RFI_INLINE warp_row open_row(shape of, const topk_problem *problem, const rfi_context *context,
                             int64_t number, bool reports, char *shared, uint32_t most_turns) {
    int32_t size = rfi_size_of(of.type);
    bool plain = of.form == TOPK_PLAIN;
    warp_row row = {problem, open_segment(size, plain, problem, context, number, reports)};
    const rfi_line *x = &row.segment.x;
    row.is_backwards = !plain && problem->later_wins;
    row.has_vectors =
        of.form != TOPK_COLUMNS && x->step == size && !row.segment.mask.size && !row.is_backwards;
    row.indices = span_of(size, x->first, row.has_vectors ? size : 0, row.segment.length);
    row.list = shared;
    row.chunk = shared + topk_warp_list_bytes(of);
    row.hits = (uint32_t *)((vector *)row.chunk + most_turns * WARP_SIZE) + WARP_SIZE;
    return row;
}

RFI_INLINE uint32_t position_at(const warp_row *row, uint32_t index) {
    return row->is_backwards ? row->segment.length - 1 - index : index - row->indices.begin;
}

/* An element of an earlier chunk is read again from global memory. */
RFI_INLINE uint64_t bits_at(shape of, const warp_row *row, uint32_t index) {
    int32_t size = rfi_size_of(of.type);
    const char *address = row->chunk + (index - row->first) * size;
    if (of.extent == TOPK_MANY_CHUNKS && index < row->first)
        address = rfi_at(row->segment.x, position_at(row, index));
    return rfi_load_bits(size, address);
}

RFI_INLINE bool is_present_at(const warp_row *row, uint32_t index) {
    return in_span(&row->indices, index) &&
           (!row->segment.mask.size || *rfi_at(row->segment.mask, position_at(row, index)));
}

/* Any 32 threads do this together, of which this one is `member`. */
RFI_INLINE void stage_elements(shape of, const warp_row *row, uint32_t member) {
    enum { MOST_IN_FLIGHT = 32 };
    const int32_t size = rfi_size_of(of.type);
    /* Few rows of the general form come this way, so it is not worth registers there. */
    const int32_t batch = (of.form == TOPK_COLUMNS ? of.vectors : 1) * per_vector(size) *
                          (of.form != TOPK_COLUMNS && size >= 4 ? 2 : 1);
    const topk_segment *segment = &row->segment;
    uint64_t worst = worst_bits(of.type, row->problem);
    int64_t stride = segment->x.step * (row->is_backwards ? -WARP_SIZE : WARP_SIZE);
    const char *from = rfi_at(segment->x, (int32_t)position_at(row, row->first + member));
    uint32_t length = row->turns * turn_length(of);
    uint32_t end = min(length, segment->length - row->first);
    RFI_ROLLED
    for (uint32_t first = 0; first < length; first += batch * WARP_SIZE) {
        uint64_t bits[MOST_IN_FLIGHT];
        int32_t left = end - first - member;
#pragma unroll
        for (int32_t i = 0; i < batch; i++, from += stride)
            bits[i] = i * WARP_SIZE < left ? rfi_load_bits(size, from) : worst;
#pragma unroll
        for (int32_t i = 0; i < batch; i++)
            if (first + i / per_vector(size) * turn_length(of) < length)
                rfi_store_bits(size, row->chunk + (first + member + i * WARP_SIZE) * size, bits[i]);
    }
#pragma unroll 8
    for (uint32_t at = member; segment->mask.size && at < end; at += WARP_SIZE)
        if (!*rfi_at(segment->mask, position_at(row, row->first + at)))
            rfi_store_bits(size, row->chunk + at * size, worst);
}

/* To find hits, each lane takes a run of neighbours, so that the hits come in the order of the
 * lanes. It has a word of hits for each `of.vectors` of them. */
RFI_INLINE uint32_t lane_run(shape of, const warp_row *row) {
    return lane_index() * row->turns * per_vector(rfi_size_of(of.type));
}

RFI_INLINE uint32_t keep_present(const warp_row *row, uint32_t first, uint32_t hits) {
    uint32_t begin = max(row->indices.begin, first) - first;
    uint32_t end = min(max(row->indices.end, first) - first, WARP_SIZE);
    hits &= (uint32_t)((1ull << end) - 1) >> begin << begin;
    for (uint32_t left = row->segment.mask.size ? hits : 0; left;) {
        uint32_t bit = take_hit(&left);
        hits ^= !is_present_at(row, first + bit) << bit;
    }
    return hits;
}

enum { BY_KEYS, BY_GREATER_FLOATS, BY_LESSER_FLOATS };

/* The last word's vectors may run past the lane's own, and even past the chunk. */
RFI_INLINE uint32_t mark_run(shape of, int32_t way, const warp_row *row, uint64_t bound,
                             uint32_t *last_word) {
    const uint32_t per = per_vector(rfi_size_of(of.type));
    uint32_t count = 0, first = row->first + lane_run(of, row), *word = row->hits + lane_index();
    lane_vectors mine = {(const vector *)row->chunk + lane_index() * row->turns,
                         (uint32_t)of.vectors, 1};
    RFI_ROLLED
    for (int32_t left = row->turns; left > 0; left -= of.vectors) {
        uint32_t hits =
            way == BY_KEYS
                ? keep_present(row, first, compare_keys(of.type, mine, row->problem->flip, bound))
                : mark_vectors(of.type, way == BY_LESSER_FLOATS, mine, bound);
        if (left < of.vectors)
            hits &= (1u << left * per) - 1;
        if (left > of.vectors)
            *word = hits;
        *last_word = hits, count += __popc(hits);
        mine.first += of.vectors, first += of.vectors * per, word += WARP_SIZE;
    }
    return count;
}

/* Marks the elements of this lane's run that are present and reach the bound, and counts them. The
 * last word of hits stays in a register. */
RFI_INLINE uint32_t mark_hits(shape of, const warp_row *row, uint64_t bound, uint32_t *last_word) {
    uint64_t flip = row->problem->flip;
    if (!has_float_compare(of.type) || agreed(!is_float_bound(of.type, bound, flip)))
        return mark_run(of, BY_KEYS, row, bound, last_word);
    uint32_t floats = floats_of_key(of.type, bound, flip);
    return flip ? mark_run(of, BY_LESSER_FLOATS, row, floats, last_word)
                : mark_run(of, BY_GREATER_FLOATS, row, floats, last_word);
}
