/* A table shows results as text on standard output. */
#pragma once

#include "rowfold.h"

enum { MAX_COLUMNS = 4 };

typedef struct table_column {
    const char *heading;
    const rf_tensor *tensor; /* row-major, on the host */
} table_column;

/* This prints tensors of one shape side by side: a line for each element, led by its position. */
void print_table(const table_column *columns, int count);
