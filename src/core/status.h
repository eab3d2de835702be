/* Each thread has its own error message, which these functions set. */
#pragma once

#include "rowfold/status.h"

#define RFI_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define RFI_TRY(expression)                                                                        \
    do {                                                                                           \
        rf_status tried = (expression);                                                            \
        if (tried != RF_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

/* This names the public function, without its "rf_", that this thread's messages start with. */
void rfi_enter(const char *function);

void rfi_set_error(const char *format, ...) RFI_PRINTF(1);

/* This sets the message and yields `status`. It is a macro so that analysers see the value. */
#define RFI_FAIL(status, ...) (rfi_set_error(__VA_ARGS__), (status))

/* This reports a failed allocation. The format, a literal, says what it was for. */
#define RFI_NO_MEMORY(format, ...)                                                                 \
    RFI_FAIL(RF_ERROR_MEMORY, "out of memory for " format ": free some, or ask for less at once",  \
             __VA_ARGS__)
