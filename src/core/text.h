/* An rfi_text is a bounded string for messages, log lines and paths. What does not fit is cut
 * off. */
#pragma once

#include "core/base.h"
#include "core/status.h"

typedef struct rfi_text {
    size_t length;
    char chars[4096];
} rfi_text;

void rfi_append(rfi_text *text, const char *format, ...) RFI_PRINTF(2);

/* A shape is written as "[2, 3]". */
void rfi_append_shape(rfi_text *text, int32_t ndim, const int64_t *shape);

/* This appends what goes before item `index` of `count` in "a, b or c". */
void rfi_append_separator(rfi_text *text, int32_t index, int32_t count);
