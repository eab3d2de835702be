/* Seeded bad arguments for the public functions that are not operations. */
#include "expect.h"
#include "odd_values.h"

enum { CASES = 4000, POISON = 0x5a };

static bool is_float(rf_dtype dtype) {
    return rf_dtype_name(dtype) && strstr(rf_dtype_name(dtype), "float");
}

/* Of its exact size, so that a sanitizer sees any access outside it. */
static void *poisoned(size_t size) {
    void *bytes = malloc(size ? size : 1);
    CHECK(bytes);
    return memset(bytes, POISON, size);
}

static bool is_poisoned(const void *bytes, size_t size) {
    while (size > 0 && ((const unsigned char *)bytes)[size - 1] == POISON)
        size--;
    return size == 0;
}

static void test_only_aligned_floats_are_read_and_written(void) {
    rf_dtype dtype = odd_dtype();
    size_t size = dtype.bits / 8, lead = (size_t)random_below(2);
    char *bytes = poisoned(lead + size), *element = random_below(8) ? bytes + lead : NULL;
    double value = 7;
    if (!is_float(dtype)) {
        EXPECT_ERROR(rf_from_double(dtype, 1, element), TYPE, "rf_from_double: dtype must");
        EXPECT_ERROR(rf_to_double(dtype, element, &value), TYPE, "rf_to_double: dtype must");
    } else if (!element || (lead && size > 1)) {
        EXPECT_ERROR(rf_from_double(dtype, 1, element), VALUE, "rf_from_double: element must");
        EXPECT_ERROR(rf_to_double(dtype, element, &value), VALUE, "rf_to_double: element must");
    } else {
        double given = odd_number().real; /* an integer's bits make more odd doubles */
        EXPECT_ERROR(rf_to_double(dtype, element, NULL), TYPE, "rf_to_double: value must");
        EXPECT_OK(rf_from_double(dtype, given, element));
        EXPECT_OK(rf_to_double(dtype, element, &value));
        CHECK(!isnan(value) == !isnan(given) && !signbit(value) == !signbit(given));
        free(bytes);
        return;
    }
    CHECK(value == 7 && is_poisoned(bytes, lead + size));
    free(bytes);
}

static void test_only_a_whole_name_gives_a_type(void) {
    rf_dtype dtype = odd_dtype(), found = RF_BOOL;
    const char *name = rf_dtype_name(dtype);
    EXPECT_ERROR(rf_dtype_from_name(NULL, &found), TYPE, "rf_dtype_from_name: name must");
    EXPECT_ERROR(rf_dtype_from_name("bool", NULL), TYPE, "rf_dtype_from_name: dtype must");

    size_t length = (size_t)random_size(13); /* up to longer than any message */
    char *other = poisoned(length + 1);
    if (name)
        memcpy(other, name, (size_t)rfi_min((int64_t)length - 1, (int64_t)strlen(name)));
    other[length] = '\0';
    EXPECT_ERROR(rf_dtype_from_name(other, &found), TYPE, "rf_dtype_from_name: name must");
    CHECK(rf_dtype_equal(found, RF_BOOL));
    free(other);
    CHECK(!name || (rf_dtype_from_name(name, &found) == RF_OK && rf_dtype_equal(found, dtype)));
}

static void test_a_device_that_is_not_there_is_not_described(void) {
    rf_device device = odd_device();
    rf_device_info *info = random_below(2) ? poisoned(sizeof *info) : NULL;
    if (device.type == RF_CPU)
        EXPECT_OK(rf_query_device(device, info));
    else if (device.type == RF_CUDA)
        EXPECT_ERROR(rf_query_device(device, info), UNAVAILABLE, "rf_query_device: ");
    else
        EXPECT_ERROR(rf_query_device(device, info), VALUE, "rf_query_device: device must");
    CHECK(!info || is_poisoned(info, sizeof *info) == (device.type != RF_CPU));
    free(info);
}

/* A sanitizer ends a program that asks for too much, so such a shape is made negative. */
static double choose_shape(int32_t dims, int64_t *shape) {
    double elements = 1;
    for (int32_t dim = 0; dim < dims; dim++) {
        shape[dim] = random_below(4) ? random_below(4) : odd_integer();
        elements *= (double)shape[dim];
    }
    if (elements > 1 << 16)
        shape[0] = -1;
    return elements;
}

static void test_an_allocation_fits_its_tensor_or_is_refused(void) {
    int32_t ndim = (int32_t)random_below(RF_MAX_DIMS + 3) - 1, dims = (int32_t)rfi_max(ndim, 0);
    int64_t *shape = poisoned((size_t)dims * sizeof *shape);
    double elements = choose_shape(dims, shape);
    rf_tensor tensor = rf_tensor_of(NULL, random_below(4) ? rf_cpu() : odd_device(), odd_dtype(),
                                    ndim, random_below(16) ? shape : NULL);
    tensor.strides = random_below(16) ? NULL : shape;
    tensor.byte_offset = random_below(16) ? 0 : (uint64_t)odd_integer();
    rf_status status = rf_alloc(&tensor);
    if (status == RF_OK) {
        CHECK(tensor.data && ndim >= 0 && ndim <= RF_MAX_DIMS && elements >= 0);
        CHECK(!tensor.strides && !tensor.byte_offset && tensor.device.type == RF_CPU);
        memset(tensor.data, 0, (size_t)elements * tensor.dtype.bits * tensor.dtype.lanes / 8);
    } else {
        CHECK(!tensor.data);
        CHECK(status == RF_ERROR_UNAVAILABLE || strstr(rf_last_error(), "rf_alloc: tensor must"));
    }
    EXPECT_OK(rf_free(&tensor));
    CHECK(!tensor.data);
    free(shape);
}

static void test_memory_is_freed_only_on_a_device_that_allocates(void) {
    rf_tensor tensor = allocated(RF_INT8, 0, NULL), moved = tensor;
    moved.device = odd_device();
    if (moved.device.type == RF_CUDA)
        EXPECT_ERROR(rf_free(&moved), UNAVAILABLE, "rf_free: ");
    else if (moved.device.type != RF_CPU)
        EXPECT_ERROR(rf_free(&moved), VALUE, "rf_free: tensor must be on RF_CPU or RF_CUDA");
    CHECK(moved.data == tensor.data);
    release(&tensor, 1);
}

static void test_operations_are_numbered_from_zero_without_gaps(void) {
    int32_t index = (int32_t)rfi_clamp(odd_integer(), INT32_MIN, INT32_MAX), count = 0;
    while (rf_operation_at(count))
        count++;
    CHECK(!rf_operation_at(index) == (index < 0 || index >= count));
}

static void test_refusals_leave_no_fault_behind(void) {
    EXPECT_ERROR(rf_alloc(NULL), TYPE, "rf_alloc: tensor must be given");
    EXPECT_OK(rf_free(NULL));
    EXPECT_OK(rf_poll());
    EXPECT_OK(rf_check());
    CHECK(rf_cuda_device_count() >= 0 && strtol(rf_version(), NULL, 10) == RF_VERSION_MAJOR);
}

/* An argument is the number of cases. */
int main(int count, char **words) {
    for (int64_t left = count > 1 ? strtoll(words[1], NULL, 10) : CASES; left > 0; left--) {
        test_only_aligned_floats_are_read_and_written();
        test_only_a_whole_name_gives_a_type();
        test_a_device_that_is_not_there_is_not_described();
        test_an_allocation_fits_its_tensor_or_is_refused();
        test_memory_is_freed_only_on_a_device_that_allocates();
        test_operations_are_numbered_from_zero_without_gaps();
    }
    test_refusals_leave_no_fault_behind();
    return 0;
}
