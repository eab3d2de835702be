/* A fold in progress, and how it becomes a result. For host and device. */
#pragma once

#include "core/fold.h"

/* This says what is folded, and how. A kernel makes all of it constant. */
typedef struct fold_spec {
    rfi_op op; /* A mean is a sum that the epilogue divides. */
    rfi_type in, work, out;
    bool indexed; /* The winner's position is wanted. */
    bool masked;  /* Elements may be absent. */
} fold_spec;

typedef struct fold_epilogue {
    uint64_t empty; /* This is the result of no elements, in the output's type. */
    bool divides;
    bool copies; /* The result is one of the elements, so an infinite fp8 does not saturate. */
} fold_epilogue;

/* A partial is the accumulator of one fold. */
typedef struct partial {
    uint64_t value; /* This is in the working type. */
    /* If indexed, this is the winner's position. Otherwise, if masked, it counts the elements
     * present. */
    uint64_t tag;
} partial;

static const uint32_t NO_POSITION = UINT32_MAX;

RFI_INLINE partial partial_of(uint64_t value, uint64_t tag) {
    partial made = {value, tag};
    return made;
}

/* Without a mask the position starts at 0: if nothing beats the identity, then every element equals
 * it, and the first has won. That saves a test for each element. */
RFI_INLINE partial start_partial(fold_spec spec) {
    return partial_of(rfi_identity(spec.op, spec.work),
                      spec.indexed && spec.masked ? NO_POSITION : 0);
}

RFI_INLINE partial either_partial(fold_spec spec, bool first, partial a, partial b) {
    if (rfi_size_of(spec.work) == 4)
        a.value = first ? (uint32_t)a.value : (uint32_t)b.value;
    else
        a.value = first ? a.value : b.value;
    if (spec.indexed)
        return partial_of(a.value, first ? (uint32_t)a.tag : (uint32_t)b.tag);
    return partial_of(a.value, first ? a.tag : b.tag);
}

/* Joins the partials of two sets of elements, which may lie anywhere. */
RFI_INLINE partial join_partials(fold_spec spec, partial a, partial b) {
    if (!spec.indexed)
        return partial_of(rfi_combine(spec.op, spec.work, a.value, b.value), a.tag + b.tag);
    bool is_level = !rfi_beats(spec.op, spec.work, a.value, b.value);
    bool b_wins = rfi_beats(spec.op, spec.work, b.value, a.value) |
                  (is_level & ((uint32_t)b.tag < (uint32_t)a.tag));
    return either_partial(spec, b_wins, b, a);
}

/* This is a cheaper join, for when all of `later` lies after all of `earlier`. Unless `counts`
 * is set, it leaves `later` out. */
RFI_INLINE partial extend_if(fold_spec spec, bool counts, partial earlier, partial later) {
    if (!spec.indexed || spec.masked)
        return either_partial(spec, counts, join_partials(spec, earlier, later), earlier);
    return either_partial(spec, counts & rfi_beats(spec.op, spec.work, later.value, earlier.value),
                          later, earlier);
}

RFI_INLINE partial extend_partial(fold_spec spec, partial earlier, partial later) {
    return extend_if(spec, true, earlier, later);
}

RFI_INLINE partial element_partial(fold_spec spec, uint64_t bits, uint32_t position) {
    return partial_of(rfi_cast(spec.in, spec.work, bits), spec.indexed ? position : spec.masked);
}

/* Returns the partial with its position counted from `distance` elements earlier. */
RFI_INLINE partial shift_partial(fold_spec spec, partial part, uint32_t distance) {
    if (spec.indexed && !(spec.masked && (uint32_t)part.tag == NO_POSITION))
        part.tag = (uint32_t)part.tag + distance;
    return part;
}

/* Returns how many of a segment's elements are present, or if indexed, only whether any is. */
RFI_INLINE int64_t count_present(fold_spec spec, partial whole, int64_t length) {
    if (!spec.masked)
        return length;
    return spec.indexed ? (uint32_t)whole.tag != NO_POSITION : (int64_t)whole.tag;
}

/* Applies the epilogue: it returns the bits to store for the fold of `count` elements. */
RFI_INLINE uint64_t fold_result(fold_spec spec, const fold_epilogue *epilogue, uint64_t value,
                                int64_t count) {
    uint64_t result = rfi_cast(spec.work, spec.out, value);
    if (spec.op == RFI_OP_SUM && rfi_is_float(spec.out) && epilogue->divides) {
        rfi_type real = rfi_is_float(spec.work) ? spec.work : RFI_FLOAT64;
        result =
            rfi_cast(real, spec.out, rfi_divide(real, rfi_cast(spec.work, real, value), count));
    }
    if (spec.out == RFI_FLOAT8_E5M2 && epilogue->copies)
        result += (value & INT32_MAX) == rfi_types[RFI_FLOAT32].highest;
    return count ? result : epilogue->empty;
}
