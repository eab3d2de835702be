#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>

#define QUOTE(token)       #token
#define QUOTE_VALUE(macro) QUOTE(macro)

static _Thread_local const char *current_function;
static _Thread_local char message[2048];

void rfi_enter(const char *function) {
    current_function = function;
}

void rfi_set_error(const char *format, ...) {
    int used =
        snprintf(message, sizeof message, "rf_%s: ", current_function ? current_function : "");
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
    va_end(arguments);
}

const char *rf_last_error(void) {
    return message;
}

const char *rf_version(void) {
    return QUOTE_VALUE(RF_VERSION_MAJOR) "." QUOTE_VALUE(RF_VERSION_MINOR) "." QUOTE_VALUE(
        RF_VERSION_PATCH);
}
