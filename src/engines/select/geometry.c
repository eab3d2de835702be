#include "engines/select/geometry.h"

#include <math.h>

/* The guess is a rank key that `reached` of the sample groups reach. */
double rfi_most_survivors(int64_t k, int64_t stride, int64_t groups, int32_t lowered,
                          double deviations) {
    enum { LONG_TAIL = 5 }; /* The chance of many more is far from normal when few are reached. */
    double all = (double)groups, reached = all * (1 - exp(-(double)k / (double)stride / all));
    reached += lowered * sqrt(reached * (1 - reached / all)) + RFI_GUESS_EXTRA;
    reached += reached / RFI_GUESS_SLACK / 2 + 1;
    if (reached < all)
        reached += deviations * sqrt(reached * (1 - reached / all)) + LONG_TAIL;
    return reached < all ? -log(1 - reached / all) * all * (double)stride : INFINITY;
}
