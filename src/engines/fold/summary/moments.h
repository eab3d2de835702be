/* The moments of some elements are all that their variance needs. This header is for host and
 * device.
 *
 * They are float64, where no narrower type can overflow, underflow or cancel. Float64 elements can,
 * so they alone are scaled into range, and their origin keeps moving to the mean. */
#pragma once

#include "core/real.h"

/* Elements are multiplied by 2^(-600 range), which changes no digit that matters. */
enum { RANGE_TINY = -1, RANGE_USUAL, RANGE_HUGE };

/* `sum` and `squares` are those of x - origin. All three are scaled. */
typedef struct moments {
    int64_t count;
    int32_t range;
    double origin, sum, squares;
} moments;

/* `square` is the greatest element's, give or take a few thousand times. It may have overflowed. */
RFI_INLINE int32_t range_of(double square) {
    return square < 0x1p-800 ? RANGE_TINY : square < 0x1p960 ? RANGE_USUAL : RANGE_HUGE;
}

/* Between the outer ranges, the scale underflows. */
RFI_INLINE double scale_of(int32_t range) {
    return range < 0 ? 0x1p600 : range == 0 ? 1 : range == 1 ? 0x1p-600 : 0;
}

/* What underflows here is nothing beside the element that calls for the greater range. */
RFI_INLINE moments widen_range(moments of, int32_t range) {
    if (range <= of.range)
        return of;
    double by = scale_of(range - of.range);
    moments wider = {of.count, range, of.origin * by, of.sum * by, of.squares * by * by};
    return wider;
}

RFI_INLINE moments move_origin(moments of, double origin) {
    double by = of.origin - origin, sum = of.sum + (double)of.count * by;
    moments there = {of.count, of.range, origin, sum, of.squares + by * (of.sum + sum)};
    return there;
}

RFI_INLINE double mean_of(moments of) {
    return of.origin + of.sum / (double)of.count;
}

/* An origin that is one of n elements costs the variance up to log2(n) bits. */
RFI_INLINE moments join_moments(rfi_type work, moments a, moments b) {
    if (a.count == 0 || b.count == 0)
        return a.count ? a : b;
    int64_t count = a.count + b.count;
    if (work == RFI_FLOAT64) {
        a = widen_range(a, b.range), b = widen_range(b, a.range);
        a = move_origin(a, a.origin + (a.sum + move_origin(b, a.origin).sum) / (double)count);
    }
    b = move_origin(b, a.origin);
    moments both = {count, a.range, a.origin, a.sum + b.sum, a.squares + b.squares};
    return both;
}

RFI_INLINE double variance_of(moments of, int64_t correction, bool takes_root) {
    double count = (double)of.count, spread = of.squares - of.sum * (of.sum / count);
    double scaled = (spread < 0 ? 0 : spread) / (count - (double)correction);
    double unit = scale_of(-of.range);
    return takes_root ? sqrt(scaled) * unit : scaled * unit * unit;
}
