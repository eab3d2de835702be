/* How a block reads its row's logits, edited or not: a tile at a time, or as a sample.
 *
 *     begin_pass(self, &row);
 *     for (; has_tile(self, &row); end_tile(self, &row)) {
 *         tile at = next_logits(type, self, &row);
 *     }
 */
#pragma once

#include "ops/sample/gpu/edits.cuh"

RFI_INLINE void begin_pass(sample_block *self, const ranked_row *row) {
    start_pass(self->stored, &self->group, &self->tiles, row);
    ask_for_grammar(self, row, self->tiles.first);
}

RFI_INLINE bool has_tile(const sample_block *self, const ranked_row *row) {
    return ring_has_tile(&self->tiles, &row->elements);
}

RFI_INLINE tile next_logits(rfi_type type, sample_block *self, const ranked_row *row) {
    return self->edits || self->stored != type ? next_edited_tile(type, self, row)
                                               : next_tile(type, &self->tiles, row);
}

RFI_INLINE void end_tile(sample_block *self, const ranked_row *row) {
    release_tile(rfi_size_of(self->stored), &self->tiles, &row->elements);
}

/* Fills this lane's elements of a tile that lie outside the row with the type's lowest value, so
 * that loops need no test for them. Returns how many elements it filled. */
RFI_INLINE uint32_t pad_tile(rfi_type type, const ranked_row *row, tile at) {
    if (!is_edge_tile(type, row, at))
        return 0;
    uint32_t all = UINT32_MAX >> (WARP_SIZE - tile_elements(type) / WARP_SIZE);
    uint32_t outside = all ^ drop_outside_row(type, row, at, all), count = __popc(outside);
    while (outside)
        rfi_store_bits(rfi_size_of(type),
                       (char *)at.slot + hit_offset(type, take_hit(&outside)) * rfi_size_of(type),
                       rfi_types[type].lowest);
    return count;
}

/* Returns the bits of one logit, unedited. */
RFI_INLINE uint64_t raw_logit(rfi_type type, const sample_block *self, const ranked_row *row,
                              uint32_t position) {
    const span *elements = &row->elements;
    return rfi_cast(
        self->stored, type,
        rfi_load_bits(rfi_size_of(self->stored),
                      elements->origin + (elements->begin + position) * elements->step));
}

enum { DRAWS_IN_FLIGHT = 4 };

/* These are some of a thread's draws for the sample, which every block draws alike. */
typedef struct drawn_logits {
    uint32_t positions[DRAWS_IN_FLIGHT];
    uint64_t bits[DRAWS_IN_FLIGHT];
} drawn_logits;

/* A sample only serves a guess, so of the edits it heeds just the grammar. The last draw is
 * repeated to fill the batch. */
RFI_INLINE drawn_logits draw_logits(rfi_type type, const sample_block *self, const ranked_row *row,
                                    uint32_t first) {
    draw_pattern pattern =
        plan_draws(row_length(row), self->settings->draws, SAMPLE_RUN_BITS, 0, 1);
    drawn_logits drawn;
    bool is_absent[DRAWS_IN_FLIGHT];
#pragma unroll
    for (uint32_t i = 0; i < DRAWS_IN_FLIGHT; i++) {
        uint32_t position = drawn.positions[i] =
            min(position_drawn(pattern, min(first + i, pattern.draws - 1)), row_length(row) - 1);
        drawn.bits[i] = raw_logit(type, self, row, position);
        is_absent[i] = self->edits && is_forbidden(self->edits, &self->state->edits, position);
    }
#pragma unroll
    for (uint32_t i = 0; i < DRAWS_IN_FLIGHT; i++)
        drawn.bits[i] = is_absent[i] ? rfi_types[type].lowest : drawn.bits[i];
    return drawn;
}
