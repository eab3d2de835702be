/* The tensor cores keep to the model of ops/search/gpu/bound.cuh, so a search's gates have their
 * margin of two. Each pair of rows meets two gates of a filter, at its exact sum less and plus the
 * model's error. It must pass the first and fail the second. */
#include <math.h>

#include "engines/gemm/gemm.h"
#include "expect.h"
#include "search_problems.h"

enum { PAIRS = 64, COLUMNS = 2 * PAIRS };
enum { A, B, GATES, LISTS, TENSORS };
enum { UNDER_THE_LAST_PLACE, CUT_SHORT, CANCELLING, SUBNORMAL, LEAST_SUBNORMAL, KINDS };

static double noise(void) {
    return (double)random_below(1 << 24) / (1 << 23) - 1;
}

/* The first kind follows a great term with many that each truncation drops whole. */
static double element_for(int64_t pair, bool is_query, int64_t at, rfi_type type) {
    double sign = is_query && pair / KINDS % 2 ? -1 : 1;
    switch (pair % KINDS) {
    case UNDER_THE_LAST_PLACE:
        return sign * (at == 0    ? 16
                       : is_query ? 0x1p-6
                                  : ldexp(0x1.fep-9, -(int)(pair / KINDS / 2)));
    case CUT_SHORT:
        return sign * (is_query ? 1 : 1 + 0x1p-10 - 0x1p-23);
    case CANCELLING:
        return ldexp(noise(), (int)random_below(8));
    case LEAST_SUBNORMAL:
        return is_query ? (at == 0 ? sign : sign * 0x1.07cp-10)
                        : ldexp(1, rfi_least_exponent(type) - rfi_types[type].fraction_bits);
    default:
        return is_query ? noise() : ldexp(noise(), rfi_least_exponent(type));
    }
}

/* Stores an element, and returns what it was rounded to. A query is TF32 already. */
static double store(const rf_tensor *rows, rfi_type type, bool is_query, int64_t row, int64_t at,
                    double value) {
    uint64_t bits = rfi_cast(RFI_FLOAT64, type, rfi_double_bits(value));
    bits &= is_query && type == RFI_FLOAT32 ? ~0x1fffU : UINT32_MAX;
    rfi_store_bits(rfi_size_of(type),
                   (char *)rows->data + (row * rows->shape[1] + at) * rfi_size_of(type), bits);
    return rfi_to_double(type, bits);
}

/* The gates round towards the sum, so the test is no looser than the model. */
static void fill_pair(const rf_tensor *host, rfi_type type, uint32_t pair) {
    int64_t dim = host[A].shape[1];
    double least = ldexp(1, rfi_least_exponent(type)), sum = 0, magnitudes = 0, greatest = 0,
           flushed = 0;
    for (int64_t at = 0; at < dim; at++) {
        double v = store(&host[A], type, false, pair, at, element_for(pair, false, at, type));
        double q = store(&host[B], type, true, pair, at, element_for(pair, true, at, type));
        store(&host[B], type, true, PAIRS + pair, at, q);
        sum += q * v, magnitudes += fabs(q * v), flushed += (1 + fabs(q)) * 0x1p-126;
        greatest = fmax(greatest, fmax(fabs(q), least) * fmax(fabs(v), least));
    }
    double error = ((type == RFI_FLOAT32 ? 0x1p-10 : 0) + (double)(3 * dim + 4) * 0x1p-24) *
                       fmax(magnitudes, greatest) +
                   flushed;
    gemm_gate *gates = host[GATES].data;
    gates[pair] = gates[PAIRS + pair] = (gemm_gate){.first_row = pair, .end_row = pair + 1};
    gates[pair].offset = rfi_float_bits(nextafterf((float)(sum - error), INFINITY));
    gates[PAIRS + pair].offset = rfi_float_bits(nextafterf((float)(sum + error), -INFINITY));
}

static void run_filter(const rf_tensor *tensors, rfi_type type, const char *instruction_set) {
    int64_t dim = tensors[A].shape[1], size = rfi_size_of(type);
    gemm_job job = {.problem = {.spec = {GEMM_BATCH, GEMM_EPILOGUE_FILTER, type, type, -1,
                                         RFI_FLOAT32, .out = -1},
                                .groups = 1,
                                .whole = {.a = {tensors[A].data, dim * size, size},
                                          .b = {tensors[B].data, dim * size, size},
                                          .rows = PAIRS,
                                          .columns = COLUMNS,
                                          .k = dim},
                                .a_batch = {.data = tensors[A].data}},
                    .filter = {.gates = tensors[GATES].data,
                               .lists = tensors[LISTS].data,
                               .list_stride = 1,
                               .capacity = 1,
                               .measure = GEMM_MEASURE_NORM,
                               .trusts_small_rows = true}};
    rf_exec exec = {.instruction_set = instruction_set};
    rfi_call call = {.operation = &rfi_search_operation,
                     .args = &(rf_search_args){0},
                     .exec = &exec,
                     .device = rf_cuda(0)};
    EXPECT_OK(rfi_run_gemm(&call, &job));
}

static void test_sums_are_within_the_model(rfi_type type, int64_t dim,
                                           const char *instruction_set) {
    int64_t vectors[] = {PAIRS, dim}, queries[] = {COLUMNS, dim},
            gate_bytes = COLUMNS * sizeof(gemm_gate);
    rf_tensor host[TENSORS] = {allocated(dtype_of(type), 2, vectors),
                               allocated(dtype_of(type), 2, queries),
                               allocated(RF_UINT8, 1, &gate_bytes),
                               allocated(RF_INT64, 1, queries)},
              moved[TENSORS];
    for (uint32_t pair = 0; pair < PAIRS; pair++)
        fill_pair(host, type, pair);
    for (int i = 0; i < TENSORS; i++)
        moved[i] = copy_to(rf_cuda(0), &host[i]);
    run_filter(moved, type, instruction_set);
    EXPECT_OK(rf_copy(&host[GATES], &moved[GATES], NULL));
    for (int32_t column = 0; column < COLUMNS; column++) {
        bool is_right = ((gemm_gate *)host[GATES].data)[column].passed == (column < PAIRS);
        if (!is_right)
            printf("%s, dim %d, column %d\n", rfi_types[type].name, (int)dim, column);
        CHECK(is_right);
    }
    release(host, TENSORS);
    release(moved, TENSORS);
}

int main(void) {
    if (!has_gpu())
        return SKIPPED;
    rf_device_info info;
    EXPECT_OK(rf_query_device(rf_cuda(0), &info));
    long arch = strtol(info.instruction_set + strlen("sm_"), NULL, 10);
    for (int64_t dim = 8; dim <= 4096; dim *= 8) {
        test_sums_are_within_the_model(RFI_FLOAT16, dim, NULL);
        test_sums_are_within_the_model(RFI_FLOAT16, dim, "sm_75");
        if (arch >= 80) {
            test_sums_are_within_the_model(RFI_BFLOAT16, dim, NULL);
            test_sums_are_within_the_model(RFI_BFLOAT16, dim, "sm_80");
        }
        if (arch == 90)
            test_sums_are_within_the_model(RFI_FLOAT32, dim, NULL);
    }
    return 0;
}
