/* Output files, replaced all together or not at all. Both functions exit if they fail. */
#pragma once

#include "options.h"
#include "rowfold.h"

/* Checks the path that was given for `option`, and remembers it. Nothing is created yet. */
void add_destination(const cli_line *line, const char *option);

/* Saves one row-major host tensor for each destination, in the order they were added. */
void save_to_destinations(const rf_tensor *const *tensors);
