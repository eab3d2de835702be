#include "core/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void rfi_append(rfi_text *text, const char *format, ...) {
    size_t room = sizeof text->chars - text->length;
    va_list arguments;
    va_start(arguments, format);
    int wanted = vsnprintf(text->chars + text->length, room, format, arguments);
    va_end(arguments);
    text->length += (size_t)rfi_clamp(wanted, 0, (int64_t)room - 1);
}

void rfi_append_shape(rfi_text *text, int32_t ndim, const int64_t *shape) {
    rfi_append(text, "[");
    for (int32_t dim = 0; dim < ndim; dim++)
        rfi_append(text, "%s%" PRId64, dim ? ", " : "", shape[dim]);
    rfi_append(text, "]");
}

void rfi_append_separator(rfi_text *text, int32_t index, int32_t count) {
    if (index > 0)
        rfi_append(text, index == count - 1 ? " or " : ", ");
}
