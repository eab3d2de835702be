/* These functions report a failure and exit. */
#include "fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("rowfold: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs(status == BAD_USAGE ? " (see --help)\n" : "\n", stderr);
    va_end(arguments);
    exit(status);
}

void check_standard_output(void) {
    if (!ferror(stdout))
        return;
    if (errno == EPIPE)
        exit(BAD_RUN);
    fail(BAD_RUN, "standard output: %s", strerror(errno));
}
