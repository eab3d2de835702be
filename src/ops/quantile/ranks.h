/* What a quantile is, for host and device: the order of the elements, the two ranks that a q lies
 * between, and the result that their elements give. `size` is x's element size, and should be a
 * constant. */
#pragma once

#include "core/cast.h"
#include "ops/quantile/params.h"

/* Unlike the keys of core/keys.h, these are one to one, so a key gives its element back bit for bit
 * and no position is needed. -inf has the key 0, -0 comes just before +0, and every NaN is above
 * `top`. One formula serves all the types of a size. Elements of up to 32 bits have 32-bit keys. */
RFI_INLINE uint64_t quantile_key(int32_t size, const quantile_order *order, uint64_t bits) {
    if (size == 8)
        return (bits ^ ((uint64_t)((int64_t)bits >> 63) & order->flip)) + order->bias;
    int32_t extended = size == 4 ? (int32_t)bits : size == 2 ? (int16_t)bits : (int8_t)bits;
    return (uint32_t)(extended ^ (extended >> 31 & (int32_t)order->flip)) + (uint32_t)order->bias;
}

RFI_INLINE uint64_t quantile_element(rfi_type type, const quantile_order *order, uint64_t key) {
    return ((key - order->bias) ^ (key < order->bias ? order->flip : 0)) & rfi_all_bits(type);
}

typedef struct key_bounds {
    uint64_t least, most; /* The range includes both. */
} key_bounds;

typedef struct quantile_segment {
    rfi_line x, mask;
    uint32_t length;
} quantile_segment;

/* Bad index data sets `fault`, and gives an empty segment. */
RFI_INLINE quantile_segment quantile_open_segment(const quantile_problem *problem, int64_t row,
                                                  rfi_fault *fault) {
    const rfi_rows *rows = &problem->segments.rows;
    rfi_window window = rfi_find_window(true, &problem->segments, row, fault);
    quantile_segment segment = {rfi_line_of(rows, &problem->x, row, window.start),
                                rfi_line_of(rows, &problem->mask, row, window.start),
                                (uint32_t)window.length};
    return segment;
}

/* Ranks count from 0 in ascending order. Both rise with q, and `upper` is `lower` or the next. */
typedef struct quantile_ranks {
    uint32_t lower, upper;
    double weight; /* The upper element has this weight. */
} quantile_ranks;

/* Returns the ranks of the problem's q[index] among `present` elements, of which there are some. */
RFI_INLINE quantile_ranks quantile_ranks_of(const quantile_problem *problem, int32_t index,
                                            uint32_t present) {
    int32_t method = problem->method;
    double exact = problem->q[index] * (present - 1);
    uint32_t whole = (uint32_t)exact;
    double fraction = exact - whole;
    bool is_nearer_next = fraction > 0.5 || (fraction == 0.5 && whole % 2);
    uint32_t lower = whole + (method == QUANTILE_HIGHER    ? fraction > 0
                              : method == QUANTILE_NEAREST ? is_nearer_next
                                                           : 0);
    quantile_ranks ranks = {lower, lower + (problem->interpolates && fraction > 0),
                            method == QUANTILE_MIDPOINT ? 0.5 : fraction};
    return ranks;
}

/* This is NumPy's formula, which measures from the nearer end, unless the gap overflows. */
RFI_INLINE double quantile_interpolate(double low, double high, double gap, double weight) {
    if (rfi_double_bits(gap) == rfi_types[RFI_FLOAT64].highest)
        return low * (1 - weight) + high * weight;
    return weight < 0.5 ? low + gap * weight : high - gap * (1 - weight);
}

RFI_INLINE uint64_t quantile_result_as(rfi_type type, const quantile_problem *problem,
                                       uint64_t lower_key, uint64_t upper_key, double weight) {
    uint64_t low = quantile_element(type, &problem->order, lower_key);
    uint64_t high = quantile_element(type, &problem->order, upper_key);
    if (rfi_is_float(type) ? lower_key == upper_key : !problem->interpolates)
        return low;
    bool falls = lower_key == 0, rises = upper_key == problem->order.top;
    if (rfi_has_infinity(type) && (falls || rises))
        return falls && rises ? problem->nan : falls ? low : high;
    /* Integers are subtracted as they are, since float64 may not hold them. */
    double from = rfi_to_double(type, low), to = rfi_to_double(type, high);
    double gap = rfi_is_float(type) ? to - from : (double)(upper_key - lower_key);
    double between = quantile_interpolate(from, to, gap, weight);
    return rfi_cast(RFI_FLOAT64, rfi_is_float(type) ? type : RFI_FLOAT64, rfi_double_bits(between));
}

/* Returns the output's bits, from the keys at the two ranks. */
RFI_INLINE uint64_t quantile_result(int32_t size, const quantile_problem *problem,
                                    uint64_t lower_key, uint64_t upper_key, double weight) {
#if RFI_ARCH /* A kernel branches to code for a constant type, and so reads no table of types. */
    uint64_t bits = 0;
#pragma unroll
    for (rfi_type type = 0; type < RFI_BOOL; type++)
        if (rfi_size_of(type) == size && type == problem->type)
            bits = quantile_result_as(type, problem, lower_key, upper_key, weight);
    return bits;
#else
    (void)size;
    return quantile_result_as(problem->type, problem, lower_key, upper_key, weight);
#endif
}

RFI_INLINE void quantile_write(const quantile_problem *problem, int64_t row, int32_t index,
                               uint64_t bits) {
    char *first = rfi_row_address(&problem->segments.rows, &problem->out, row);
    rfi_store_bits(problem->out.size, first + problem->slots[index] * problem->out.step, bits);
}
