/* The .npy reader and writer. Files are parsed from heap blocks of their exact size, so that a
 * sanitizer sees any read past the end. tests/cli/test_cli.py checks them against NumPy itself. */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "npy.h"

#define HEADER(type, shape) "{'descr': " type ", 'fortran_order': False, 'shape': " shape ", }\n"

typedef struct test_file {
    unsigned char bytes[512];
    size_t size;
} test_file;

static npy_array array;
static unsigned char *block; /* behind `array` */

/* A file whose data is the bytes 0, 1, 2, ... */
static test_file make_file(int version, const char *header, int data_bytes) {
    test_file file = {{0x93, 'N', 'U', 'M', 'P', 'Y', (unsigned char)version},
                      version > 1 ? 12 : 10};
    file.bytes[8] = (unsigned char)strlen(header);
    while (*header)
        file.bytes[file.size++] = (unsigned char)*header++;
    for (int i = 0; i < data_bytes; i++)
        file.bytes[file.size++] = (unsigned char)i;
    return file;
}

static npy_status parse(const void *bytes, size_t size) {
    free(block);
    block = malloc(size ? size : 1);
    CHECK(block);
    return npy_parse(memcpy(block, bytes, size), size, &array);
}

static npy_status parse_header(const char *header) {
    test_file file = make_file(1, header, 48);
    return parse(file.bytes, file.size);
}

static bool says(const char *cause) {
    return strstr(array.error, cause) != NULL;
}

static bool refused(const char *header, const char *cause) {
    return parse_header(header) == NPY_REFUSED && says(cause);
}

static void test_versions_1_to_3_are_read(void) {
    for (int version = 0; version <= 4; version++) {
        test_file file = make_file(version, HEADER("'|u1'", "(2, 3)"), 6);
        npy_status status = parse(file.bytes, file.size);
        if (version == 0 || version == 4) {
            CHECK(status == NPY_REFUSED && says("version"));
            continue;
        }
        CHECK(status == NPY_OK && rf_dtype_equal(array.dtype, RF_UINT8));
        CHECK(array.ndim == 2 && array.shape[0] == 2 && array.shape[1] == 3);
        CHECK(array.strides[0] == 3 && array.strides[1] == 1);
        CHECK(memcmp(array.data, "\0\1\2\3\4\5", 6) == 0);
    }
}

static void test_fortran_order_becomes_strides(void) {
    CHECK(parse_header("{'descr': '<f2', 'fortran_order': True, 'shape': (2, 3, 4)}") == NPY_OK);
    CHECK(array.strides[0] == 1 && array.strides[1] == 2 && array.strides[2] == 6);
}

static void test_either_byte_order_is_read_at_any_alignment(void) {
    for (int padding = 0; padding < 8; padding++) {
        char header[128];
        snprintf(header, sizeof header, "%s%*s", HEADER("'<u8'", "(2,)"), padding, "");
        CHECK(parse_header(header) == NPY_OK && (uintptr_t)array.data % 8 == 0);
        CHECK(((uint64_t *)array.data)[1] == 0x0f0e0d0c0b0a0908);
        snprintf(header, sizeof header, "%s%*s", HEADER("'>u8'", "(2,)"), padding, "");
        CHECK(parse_header(header) == NPY_OK && (uintptr_t)array.data % 8 == 0);
        CHECK(((uint64_t *)array.data)[1] == 0x08090a0b0c0d0e0f);
    }
}

static void test_scalars_empty_arrays_and_other_spellings_are_read(void) {
    CHECK(parse_header(HEADER("'<f8'", "()")) == NPY_OK && array.ndim == 0);
    CHECK(parse_header(HEADER("'<f8'", "(1000000, 0)")) == NPY_OK && array.shape[1] == 0);
    CHECK(parse_header(HEADER("'<i4'", "(3L, 4L)")) == NPY_OK && array.shape[1] == 4);
    CHECK(parse_header(HEADER("'<i4'", "(1, 1, 1, 1, 1, 1, 1, 1)")) == NPY_OK && array.ndim == 8);
    CHECK(parse_header("{\"shape\":(3,),\"fortran_order\":False,\"descr\":\"b1\"}") == NPY_OK);
    CHECK(rf_dtype_equal(array.dtype, RF_BOOL));
}

static void test_raw_elements_have_only_a_width(void) {
    CHECK(parse_header(HEADER("'<V2'", "(3,)")) == NPY_OK);
    CHECK(rf_dtype_equal(array.dtype, rf_dtype_of(NPY_RAW, 16)));
    CHECK(parse_header(HEADER("'<f1'", "(3,)")) == NPY_OK);
    CHECK(rf_dtype_equal(array.dtype, rf_dtype_of(NPY_RAW, 8)));
}

static void test_a_refusal_names_its_cause(void) {
    CHECK(parse("1,2,3\n", 6) == NPY_REFUSED && says("not a .npy"));
    CHECK(parse("PK\3\4", 4) == NPY_REFUSED && says(".npz"));
    CHECK(refused(HEADER("[('a', '<i4')]", "(1,)"), "structured"));
    CHECK(refused(HEADER("'|O'", "(1,)"), "objects"));
    CHECK(refused(HEADER("'<c8'", "(1,)"), "complex"));
    CHECK(refused(HEADER("'<U3'", "(1,)"), "strings"));
    CHECK(refused(HEADER("'<f16'", "(1,)"), "'<f16'"));
    CHECK(refused(HEADER("''", "(1,)"), "not supported"));
    CHECK(refused(HEADER("'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), "more than 8 dimensions"));
    CHECK(refused(HEADER("'|u1'", "(9223372036854775808,)"), "overflows"));
    CHECK(refused(HEADER("'<f4'", "(2305843009213693952,)"), "overflows"));
    CHECK(refused(HEADER("'<f4'", "(4294967296, 0, 4294967296)"), "overflows"));
    CHECK(refused(HEADER("'<f4'", "(-1,)"), "malformed"));
    CHECK(refused(HEADER("'<f4'", "(2 3)"), "malformed"));
    CHECK(refused("{'descr': '<f4', 'shape': (1,)}", "malformed"));
    CHECK(refused("{'descr': '<f4', 'shape': (1,), 'shape': (1,)}", "malformed"));
    CHECK(refused("{'descr': '<f4', 'shape': (1,), 'order': False}", "malformed"));
}

static void test_every_prefix_of_a_file_is_cut_off(void) {
    for (int version = 1; version <= 3; version++) {
        test_file file = make_file(version, HEADER("'>f4'", "(2, 3)"), 24);
        for (size_t size = 0; size < file.size; size++) {
            CHECK(parse(file.bytes, size) == NPY_CUT_OFF);
            CHECK(says(size < file.size - 24 ? "header" : "data"));
        }
        CHECK(says("expected 24 bytes, found 23"));
    }
}

static void test_no_damaged_byte_leads_outside_the_file(void) {
    const test_file intact = make_file(1, HEADER("'>i2'", "(2, 3)"), 12);
    for (size_t position = 0; position < intact.size; position++) {
        for (int byte = 0; byte < 256; byte++) {
            test_file file = intact;
            file.bytes[position] = (unsigned char)byte;
            if (parse(file.bytes, file.size) != NPY_OK)
                continue;
            int64_t data_bytes = array.dtype.bits / 8;
            for (int axis = 0; axis < array.ndim; axis++)
                data_bytes *= array.shape[axis];
            CHECK((unsigned char *)array.data - block + data_bytes <= (int64_t)file.size);
        }
    }
}

static void write_and_parse(rf_tensor tensor) {
    FILE *stream = tmpfile();
    CHECK(stream && npy_write(stream, &tensor) && fseek(stream, 0, SEEK_SET) == 0);
    test_file file;
    file.size = fread(file.bytes, 1, sizeof file.bytes, stream);
    fclose(stream);
    CHECK(parse(file.bytes, file.size) == NPY_OK && array.ndim == tensor.ndim);
    CHECK(((unsigned char *)array.data - block) % 64 == 0);
    for (int axis = 0; axis < tensor.ndim; axis++)
        CHECK(array.shape[axis] == tensor.shape[axis]);
}

static void test_what_is_written_reads_back(void) {
    int16_t data[] = {1, -2, 3, -4, 5, -6};
    write_and_parse(rf_tensor_of(data, rf_cpu(), RF_INT16, 2, (int64_t[]){2, 3}));
    CHECK(rf_dtype_equal(array.dtype, RF_INT16) && memcmp(array.data, data, sizeof data) == 0);
    write_and_parse(rf_tensor_of(data, rf_cpu(), RF_BFLOAT16, 0, NULL));
    CHECK(rf_dtype_equal(array.dtype, rf_dtype_of(NPY_RAW, 16)));
    write_and_parse(rf_tensor_of(NULL, rf_cpu(), RF_UINT8, 8, (int64_t[8]){INT64_MAX}));
}

int main(void) {
    test_versions_1_to_3_are_read();
    test_fortran_order_becomes_strides();
    test_either_byte_order_is_read_at_any_alignment();
    test_scalars_empty_arrays_and_other_spellings_are_read();
    test_raw_elements_have_only_a_width();
    test_a_refusal_names_its_cause();
    test_every_prefix_of_a_file_is_cut_off();
    test_no_damaged_byte_leads_outside_the_file();
    test_what_is_written_reads_back();
    free(block);
    return 0;
}
