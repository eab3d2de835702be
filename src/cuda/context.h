/* What the launcher passes to every kernel, whatever the operation. For host and device. */
#pragma once

#include "core/base.h"

/* One per device, in mapped host memory. The first two words are written by one 16-byte store, so
 * threads that report at once cannot mix their faults. */
typedef struct rfi_fault_record {
    uint64_t source; /* position << 16 | operation << 8 | rule */
    int64_t value;
    uint32_t raised; /* written last */
} rfi_fault_record;

typedef struct rfi_context {
    char *workspace;
    rfi_fault_record *faults;
    uint32_t operation; /* a number that the host can turn back into the operation's name */
} rfi_context;
