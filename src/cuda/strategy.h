/* A caller may force a strategy, and override numbers in its policy. This header parses that
 * text. */
#pragma once

#include "core/base.h"
#include "core/status.h"

/* A knob is a number in a policy struct that a benchmark may override. */
typedef struct rfi_knob {
    const char *name;
    size_t offset; /* of an int32_t */
    int32_t least, most;
    bool power_of_two;
} rfi_knob;

/* An override of 0 leaves the policy's value. */
RFI_INLINE int64_t rfi_or_else(int64_t forced, int64_t otherwise) {
    return forced ? forced : otherwise;
}

/* This reads text such as "cluster", "threads=256" or "cluster,blocks=8,threads=256". `strategies`
 * and `knobs` end in a NULL name. A strategy named sets `*chosen` to its index, and a knob is
 * written to `policy`. */
rf_status rfi_read_strategy(const char *text, const char *const *strategies, const rfi_knob *knobs,
                            int32_t *chosen, void *policy);
