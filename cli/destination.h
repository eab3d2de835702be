/* Output files are replaced all together or not at all. Every function here exits if it fails. */
#pragma once

#include "options.h"
#include "rowfold.h"

/* This checks the path that was given for `option`, and remembers it. Nothing is created yet. */
void add_destination(const cli_line *line, const char *option);

/* This returns an option whose destination is standard output, by whatever name, or NULL. */
const char *option_on_standard_output(void);

/* This writes one row-major host tensor for each destination, in the order they were added. Files
 * stay as they were until replace_destinations. */
void write_destinations(const rf_tensor *const *tensors);
void replace_destinations(void);
