/* A libFuzzer target for the .npy reader; `make fuzz` runs it. Beyond what the sanitizers see, an
 * array that is accepted must lie within its file and survive being written and read again. */
#include "npy.h"

#include <string.h>

#include "../c/check.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The reader changes its bytes, so it gets a copy, of their exact size. */
static char *parse_copy(const void *data, size_t size, npy_array *array, npy_status *status) {
    char *copy = malloc(size ? size : 1);
    CHECK(copy);
    *status = npy_parse(memcpy(copy, data, size), size, array);
    return copy;
}

/* Returns the size of the elements. */
static size_t check_layout(const npy_array *array, const char *file, size_t size) {
    CHECK(array->ndim >= 0 && array->ndim <= RF_MAX_DIMS);
    size_t width = array->dtype.bits / 8, count = 1, last = 0;
    for (int axis = 0; axis < array->ndim; axis++) {
        CHECK(array->shape[axis] >= 0 && array->strides[axis] > 0);
        count *= (size_t)array->shape[axis];
        last += (size_t)(array->shape[axis] - 1) * (size_t)array->strides[axis];
    }
    size_t start = (size_t)((const char *)array->data - file);
    CHECK(width > 0 && (uintptr_t)array->data % width == 0);
    CHECK(start <= size && count <= (size - start) / width && (count == 0 || last == count - 1));
    return count * width;
}

static void check_round_trip(const npy_array *array, size_t data_bytes) {
    rf_tensor tensor = rf_tensor_of(array->data, rf_cpu(), array->dtype, array->ndim, array->shape);
    char *written;
    size_t size;
    FILE *stream = open_memstream(&written, &size);
    CHECK(stream && npy_write(stream, &tensor) && fclose(stream) == 0);
    npy_array again;
    CHECK(npy_parse(written, size, &again) == NPY_OK);
    CHECK(rf_dtype_equal(again.dtype, array->dtype) && again.ndim == array->ndim);
    CHECK(memcmp(again.shape, array->shape, sizeof again.shape) == 0);
    CHECK(memcmp(again.data, array->data, data_bytes) == 0);
    free(written);
}

/* The command prints it as one line. */
static void check_cause(const npy_array *array) {
    CHECK(array->error[0]);
    for (const char *letter = array->error; *letter; letter++)
        CHECK(*letter >= ' ' && *letter <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    npy_array array;
    npy_status whole, half;
    char *file = parse_copy(data, size, &array, &whole);
    if (whole == NPY_OK) {
        check_round_trip(&array, check_layout(&array, file, size));
    } else {
        check_cause(&array);
        CHECK(memcmp(file, data, size) == 0);
    }
    free(file);

    /* npy_read parses a file as it arrives, so only NPY_CUT_OFF may change with more bytes. */
    free(parse_copy(data, size / 2, &array, &half));
    CHECK(half == NPY_CUT_OFF || half == whole);
    return 0;
}
