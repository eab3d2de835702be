/* These functions read an rf_scalar that holds a number. */
#pragma once

#include "core/text.h"
#include "core/types.h"
#include "rowfold/scalar.h"

double rfi_real_of(rf_scalar number);

/* The result is `otherwise` if the scalar is unset. */
RFI_INLINE double rfi_real_or(rf_scalar number, double otherwise) {
    return number.kind == RF_SCALAR_UNSET ? otherwise : rfi_real_of(number);
}

/* The result is NULL for a number. */
RFI_INLINE const rf_tensor *rfi_tensor_of_scalar(rf_scalar scalar) {
    return scalar.kind == RF_SCALAR_TENSOR ? scalar.tensor : NULL;
}

/* This converts the number to an element of `type`. A float type rounds it, but keeps an infinity
 * if it has one; an integer type must hold it exactly. */
rf_status rfi_element_of(const char *name, rf_scalar number, rfi_type type, uint64_t *bits);

/* This refuses an optional factor unless it is positive, and it and its inverse are normal
 * float32. */
rf_status rfi_check_scale(const char *name, rf_scalar scale);

void rfi_append_number(rfi_text *text, rf_scalar number);
