/* The public C API on the CPU: what only a C caller can do, and can get wrong. */
#include <math.h>

#include "expect.h"

typedef struct fixture {
    float x_data[2][6], value_data[2][3];
    int32_t index_data[2][3];
    int64_t in_shape[2], out_shape[2];
    rf_tensor x, values, indices;
    rf_topk_args args;
} fixture;

static void set_up(fixture *f) {
    *f = (fixture){.x_data = {{3, 2, 3, 2, 1, 1}, {0, 5, 4, 9, 8, 7}},
                   .index_data = {{-7, -7, -7}, {-7, -7, -7}},
                   .in_shape = {2, 6},
                   .out_shape = {2, 3}};
    f->x = rf_tensor_of(f->x_data, rf_cpu(), RF_FLOAT32, 2, f->in_shape);
    f->values = rf_tensor_of(f->value_data, rf_cpu(), RF_FLOAT32, 2, f->out_shape);
    f->indices = rf_tensor_of(f->index_data, rf_cpu(), RF_INT32, 2, f->out_shape);
    f->args = (rf_topk_args){.x = &f->x, .k = 3, .values = &f->values, .indices = &f->indices};
}

static void test_zeroed_fields_take_the_defaults(void) {
    fixture f;
    set_up(&f);
    EXPECT_OK(rf_topk(&f.args, NULL));
    CHECK(memcmp(f.index_data, (int32_t[]){0, 2, 1, 3, 4, 5}, sizeof f.index_data) == 0);
    CHECK(f.value_data[0][2] == 2 && f.value_data[1][0] == 9);
}

static void test_byte_offset_and_negative_strides(void) {
    fixture f;
    set_up(&f);
    f.x.byte_offset = 11 * sizeof(float);
    f.x.strides = (int64_t[]){-6, -1};
    EXPECT_OK(rf_topk(&f.args, NULL));
    CHECK(memcmp(f.index_data, (int32_t[]){2, 1, 0, 3, 5, 2}, sizeof f.index_data) == 0);
}

/* Applies `spoil` to a fresh fixture `f`, and expects a refusal that wrote nothing. */
#define REFUSES(spoil, status, words)                                                              \
    do {                                                                                           \
        fixture f;                                                                                 \
        set_up(&f);                                                                                \
        (void)(spoil);                                                                             \
        EXPECT_ERROR(rf_topk(&f.args, NULL), status, "rf_topk: " words);                           \
        CHECK(f.index_data[0][0] == -7 && f.value_data[0][0] == 0);                                \
    } while (0)

static void test_bad_tensors_are_named(void) {
    REFUSES(f.args.x = NULL, TYPE, "x must be given");
    REFUSES(f.x.dtype = RF_BOOL, TYPE, "x must be of a float or integer type, got bool");
    REFUSES(f.x.dtype.lanes = 2, TYPE, "x must be of a float or integer type, got DLPack type");
    REFUSES(f.indices.dtype = RF_FLOAT32, TYPE, "indices must be int32 or int64, got float32");
    REFUSES(f.values.dtype = RF_INT32, TYPE, "values must be float32 like x, got int32");
    REFUSES(f.x.ndim = 9, VALUE, "x must have at most 8 dimensions, got 9");
    REFUSES(f.x.ndim = 0, VALUE, "x must have at least 1 dimension, got 0");
    REFUSES(f.x.shape = NULL, VALUE, "x must have a shape");
    REFUSES(f.in_shape[1] = -1, VALUE, "x must have no negative size, got -1 in dimension 1");
    REFUSES(f.in_shape[1] = INT64_MAX, VALUE, "x must span under 2^63 bytes");
    REFUSES((f.in_shape[1] = 1LL << 31, f.x.strides = (int64_t[]){0, 0}), VALUE,
            "x must have rows of under 2^31 elements");
    REFUSES(f.x.data = NULL, VALUE, "x must have data, got NULL");
    REFUSES(f.x.byte_offset = 2, VALUE, "x must be aligned to 4 bytes");
    REFUSES(f.x.device.type = 7, VALUE, "x must be on the CPU or a CUDA device, got device type 7");
    REFUSES(f.values.device = rf_cuda(1), VALUE, "values must be on cpu like x, got cuda:1");
}

static void test_bad_combinations_are_named(void) {
    const int64_t repeated[] = {0, 1}, huge[] = {INT64_MIN, 1};
    REFUSES(f.x.strides = huge, VALUE, "x must span under 2^63 bytes");
    REFUSES(
        f.values.strides = repeated, VALUE,
        "values is written, so it must not overlap itself, got shape [2, 3] with strides [0, 1]");
    REFUSES(f.values.data = f.x_data, VALUE,
            "values must have its own memory, got an overlap with x");
    REFUSES(f.args.k = 2, VALUE, "values must have shape [2, 2], got [2, 3]");
    REFUSES(f.args.k = -1, VALUE, "k must be at least 0, got -1");
    REFUSES(memset(&f.args.order, 0xff, sizeof f.args.order), VALUE,
            "order must be 0 (value), 1 (index) or 2 (any), got -1");
    REFUSES(f.args.reserved[7] = 1, VALUE, "args.reserved must be zero");
    EXPECT_ERROR(rf_topk(NULL, NULL), TYPE, "args must be given");
}

static void test_bad_exec_is_named(void) {
    fixture f;
    set_up(&f);
    EXPECT_ERROR(rf_topk(&f.args, &(rf_exec){.reserved = {1}}), VALUE,
                 "exec.reserved must be zero");
    EXPECT_ERROR(rf_topk(&f.args, &(rf_exec){.threads = -2}), VALUE, "threads must be at least 0");
    EXPECT_ERROR(rf_topk(&f.args, &(rf_exec){.instruction_set = "mmx"}), VALUE, "instruction_set");
}

static void test_every_tensor_field_refuses_a_type_it_does_not_take(void) {
    const rf_operation *topk = rf_operation_at(0);
    CHECK(strcmp(topk->name, "topk") == 0 && topk->args_bytes == sizeof(rf_topk_args));
    CHECK(!rf_operation_at(-1) && !rf_operation_at(1000));
    for (const rf_field *field = topk->fields; field < topk->fields + topk->field_count; field++) {
        if (field->kind != RF_FIELD_TENSOR)
            continue;
        fixture f;
        set_up(&f);
        rf_tensor complex = rf_tensor_of(f.x_data, rf_cpu(), rf_dtype_of(5, 64), 0, NULL);
        *(const rf_tensor **)((char *)&f.args + field->offset) = &complex;
        EXPECT_ERROR(topk->call(&f.args, NULL), TYPE, "got complex64");
        CHECK(strncmp(rf_last_error() + strlen("rf_topk: "), field->name, strlen(field->name)) ==
              0);
    }
}

static void test_a_plan_needs_no_data_and_writes_none(void) {
    fixture f;
    set_up(&f);
    f.x.data = NULL;
    rf_plan plan;
    EXPECT_OK(rf_topk(&f.args, &(rf_exec){.plan = &plan}));
    CHECK(strcmp(plan.strategy, "rows") == 0 && plan.workspace_bytes == 0);
    CHECK(f.index_data[0][0] == -7);
}

static void test_copy_follows_strides(void) {
    fixture f;
    set_up(&f);
    rf_tensor transposed = rf_tensor_of(f.x_data, rf_cpu(), RF_FLOAT32, 2, (int64_t[]){6, 2});
    transposed.strides = (int64_t[]){1, 6};
    rf_tensor copy = copy_to(rf_cpu(), &transposed);
    for (int i = 0; i < 12; i++)
        CHECK(((float *)copy.data)[i] == f.x_data[i % 2][i / 2]);
    EXPECT_ERROR(rf_copy(&copy, &f.x, NULL), VALUE,
                 "destination must have shape [2, 6], got [6, 2]");
    EXPECT_ERROR(rf_copy(&f.indices, &f.values, NULL), TYPE, "destination must be float32");
    EXPECT_ERROR(rf_alloc(&transposed), VALUE, "tensor must have NULL strides");
    EXPECT_OK(rf_free(&copy));
    CHECK(!copy.data);
}

static double stored_as(rf_dtype dtype, double value) {
    uint64_t element = 0;
    EXPECT_OK(rf_from_double(dtype, value, &element));
    EXPECT_OK(rf_to_double(dtype, &element, &value));
    return value;
}

static void test_narrowing_rounds_to_even_and_saturates_fp8(void) {
    CHECK(stored_as(RF_FLOAT8_E4M3FN, 465) == 448 &&
          stored_as(RF_FLOAT8_E4M3FN, -INFINITY) == -448);
    CHECK(stored_as(RF_FLOAT8_E5M2, 61440) == 57344 &&
          stored_as(RF_FLOAT8_E5M2, INFINITY) == 57344);
    CHECK(isnan(stored_as(RF_FLOAT8_E4M3FN, NAN)) && isinf(stored_as(RF_FLOAT16, 65520)));
    CHECK(stored_as(RF_BFLOAT16, 257) == 256 && stored_as(RF_BFLOAT16, 259) == 260);
    CHECK(stored_as(RF_FLOAT16, 0x1p-25) == 0 && stored_as(RF_FLOAT16, 0x1.1p-25) == 0x1p-24);
    for (int power = -700; power < 700; power++) {
        double value = pow(1.17, power);
        CHECK(stored_as(RF_FLOAT32, value) == (value < 0x1.ffffffp127 ? (float)value : INFINITY));
        CHECK(stored_as(RF_FLOAT64, -value * 1e-270) == -value * 1e-270);
    }
    EXPECT_ERROR(rf_from_double(RF_INT8, 1, &(char){0}), TYPE, "dtype must be of a float type");
}

static void test_every_float16_survives_a_round_trip(void) {
    for (uint32_t bits = 0; bits <= 0xffff; bits++) {
        uint16_t element = (uint16_t)bits, again;
        double value;
        EXPECT_OK(rf_to_double(RF_FLOAT16, &element, &value));
        EXPECT_OK(rf_from_double(RF_FLOAT16, value, &again));
        CHECK((bits & 0x7fff) > 0x7c00 ? isnan(value) : again == element);
    }
}

static void test_types_and_devices_by_name(void) {
    rf_dtype dtype;
    EXPECT_OK(rf_dtype_from_name("float8_e5m2", &dtype));
    CHECK(rf_dtype_equal(dtype, RF_FLOAT8_E5M2) && strcmp(rf_dtype_name(RF_UINT16), "uint16") == 0);
    EXPECT_ERROR(rf_dtype_from_name("half", &dtype), TYPE, "got \"half\"");
    rf_device_info info;
    EXPECT_OK(rf_query_device(rf_cpu(), &info));
    CHECK(info.processors >= 1 && info.name[0] && info.instruction_set[0]);
    EXPECT_ERROR(rf_query_device(rf_cuda(rf_cuda_device_count()), NULL), UNAVAILABLE, "");
    EXPECT_OK(rf_check());
}

int main(void) {
    test_zeroed_fields_take_the_defaults();
    test_byte_offset_and_negative_strides();
    test_bad_tensors_are_named();
    test_bad_combinations_are_named();
    test_bad_exec_is_named();
    test_every_tensor_field_refuses_a_type_it_does_not_take();
    test_a_plan_needs_no_data_and_writes_none();
    test_copy_follows_strides();
    test_narrowing_rounds_to_even_and_saturates_fp8();
    test_every_float16_survives_a_round_trip();
    test_types_and_devices_by_name();
    return 0;
}
