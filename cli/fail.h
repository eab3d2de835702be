/* When the command cannot go on, it ends with a line on standard error and an exit status. */
#pragma once

enum { BAD_RUN = 1, BAD_USAGE = 2 };

__attribute__((format(printf, 2, 3))) _Noreturn void fail(int status, const char *format, ...);

/* This fails if a write to standard output has failed. It prints nothing when a reader such as
 * `head` has left. */
void check_standard_output(void);
