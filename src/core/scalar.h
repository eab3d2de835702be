/* Reading an rf_scalar that holds a number. */
#pragma once

#include "core/text.h"
#include "core/types.h"
#include "rowfold/scalar.h"

double rfi_real_of(rf_scalar number);

/* The number as an element. A float type rounds it, but keeps an infinity if it has one; an integer
 * type must hold it exactly. */
rf_status rfi_element_of(const char *name, rf_scalar number, rfi_type type, uint64_t *bits);

void rfi_append_number(rfi_text *text, rf_scalar number);
