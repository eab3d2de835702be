/* Each attention kernel on a small paged or left-padded batch, against the definition. Every tensor
 * has its own allocation, for the sanitizers to guard, and all that is not in use is NaN or a bad
 * page.
 *
 *     test_attention_kernels cpu|cuda [CASE] */
#include <math.h>

#include "core/convert.h"
#include "elements.h"
#include "kernel_driver.h"
#include "problems.h"
#include "random.h"

enum { BATCH = 3, KV_HEADS = 2, GROUP = 3, HEADS = KV_HEADS * GROUP, ROOM = 1200 };

typedef struct kernel_case {
    rfi_type q, kv;
    int64_t dim, page_size; /* without pages the keys are dense, and end at ROOM */
    int32_t queries[BATCH]; /* q is dense if the first two are equal */
    const char *strategy;   /* on a GPU */
} kernel_case;

static int32_t lengths[BATCH] = {1100, 37, 200};

/* Pages are given out from the last. */
typedef struct batch {
    kernel_case test;
    int32_t cuts[BATCH + 1], starts[BATCH], table[BATCH * ROOM];
    int64_t max_pages;
    rf_tensor q, k, v; /* on the host */
} batch;

static double element(const rf_tensor *host, int64_t at) {
    return rfi_widen(rfi_type_in(host), element_bits(host, at));
}

static void set_element(const rf_tensor *host, int64_t at, double value) {
    set_element_bits(host, at, rfi_narrow(rfi_type_in(host), value));
}

static void fill_randomly(const rf_tensor *host, int64_t first, int64_t count) {
    for (int64_t at = first; at < first + count; at++)
        set_element(host, at, (double)random_below(17) / 4 - 2);
}

static int64_t key_start(const batch *given, int32_t sequence, int64_t key, int64_t kv_head) {
    int64_t page_size = given->test.page_size;
    int64_t token = sequence * ROOM + given->starts[sequence] + key;
    if (page_size)
        token = given->table[sequence * given->max_pages + key / page_size] * page_size +
                key % page_size;
    return (token * KV_HEADS + kv_head) * given->test.dim;
}

static void fill_cache(batch *given) {
    int32_t page = (int32_t)given->k.shape[0];
    memset(given->k.data, 0xff,
           (size_t)(rfi_element_count(&given->k) * rfi_element_size(&given->k)));
    memset(given->v.data, 0xff,
           (size_t)(rfi_element_count(&given->v) * rfi_element_size(&given->v)));
    memset(given->table, 0x7f, sizeof given->table);
    for (int32_t sequence = 0; sequence < BATCH; sequence++) {
        given->starts[sequence] = ROOM - lengths[sequence];
        for (int64_t key = 0; key < lengths[sequence]; key++) {
            if (given->test.page_size && key % given->test.page_size == 0)
                given->table[sequence * given->max_pages + key / given->test.page_size] = --page;
            fill_randomly(&given->k, key_start(given, sequence, key, 0),
                          KV_HEADS * given->test.dim);
            fill_randomly(&given->v, key_start(given, sequence, key, 0),
                          KV_HEADS * given->test.dim);
        }
    }
}

static void check_row(const batch *given, int32_t sequence, int64_t row, const rf_tensor *found) {
    int64_t dim = given->test.dim,
            seen = lengths[sequence] - given->cuts[sequence + 1] + row / HEADS + 1;
    double sums[256] = {0}, total = 0;
    for (int64_t key = 0; key < seen; key++) {
        int64_t start = key_start(given, sequence, key, row % HEADS / GROUP);
        double score = 0;
        for (int64_t i = 0; i < dim; i++)
            score += element(&given->q, row * dim + i) * element(&given->k, start + i);
        double weight = exp(score / sqrt((double)dim));
        total += weight;
        for (int64_t i = 0; i < dim; i++)
            sums[i] += weight * element(&given->v, start + i);
    }
    double rounding = ldexp(2, -rfi_types[given->test.q].fraction_bits) + 1e-5;
    for (int64_t i = 0; i < dim; i++)
        CHECK(fabs(element(&found[0], row * dim + i) - (seen > 0 ? sums[i] / total : 0)) <=
              rounding);
    CHECK(seen > 0 ? fabs(element(&found[1], row) - log(total)) < 2e-5
                   : element(&found[1], row) == -INFINITY);
}

static rf_tensor indices_on_device(int32_t *numbers, int32_t ndim, const int64_t *shape) {
    rf_tensor host = rf_tensor_of(numbers, rf_cpu(), RF_INT32, ndim, shape);
    return copy_to(device, &host);
}

/* The merge of one part with itself has the same result, and twice the weight. */
static void check_merge(const rf_tensor *results, const rf_tensor *found) {
    int64_t dim = found->shape[found->ndim - 1], shape[] = {2, rfi_element_count(found) / dim, dim};
    rf_tensor outs = rf_tensor_of(results[0].data, device, found->dtype, 3, shape),
              lses = rf_tensor_of(results[1].data, device, RF_FLOAT32, 2, shape),
              out = rf_tensor_of(NULL, device, found->dtype, 2, shape + 1),
              lse = rf_tensor_of(NULL, device, RF_FLOAT32, 1, shape + 1);
    outs.strides = (int64_t[]){0, dim, 1};
    lses.strides = (int64_t[]){0, 1};
    EXPECT_OK(rf_alloc(&out));
    EXPECT_OK(rf_alloc(&lse));
    EXPECT_OK(rf_attention_merge(
        &(rf_attention_merge_args){.outs = &outs, .lses = &lses, .out = &out, .lse = &lse}, NULL));
    rf_tensor merged[] = {copy_to(rf_cpu(), &out), copy_to(rf_cpu(), &lse), out, lse};
    for (int64_t at = 0; at < shape[1] * dim; at++) {
        CHECK(element(&merged[0], at) == element(&found[0], at));
        CHECK(
            !(fabs(element(&merged[1], at / dim) - element(&found[1], at / dim) - log(2)) > 2e-6));
    }
    release(merged, 4);
}

static void expect_fault(const rf_attention_args *args, const rf_exec *exec, const char *words) {
    rf_status status = rf_attention(args, exec);
    EXPECT_ERROR(status == RF_OK ? rf_check() : status, VALUE, words);
}

static void check_bad_page(batch *given, rf_attention_args args, const rf_exec *exec) {
    given->table[given->max_pages + 1] = -7;
    rf_tensor table = indices_on_device(given->table, 2, args.page_table->shape);
    args.page_table = &table;
    expect_fault(&args, exec, "page of the cache, got -7");
    release(&table, 1);
}

/* Either start would lead outside the allocations of k and v. */
static void check_bad_starts(rf_attention_args args, const rf_tensor *used, const rf_exec *exec) {
    rf_tensor starts[] = {indices_on_device((int32_t[]){-7, 0, 0}, 1, used->shape),
                          indices_on_device((int32_t[]){0, 0, ROOM - 1}, 1, used->shape)};
    args.kv_starts = &starts[0];
    expect_fault(&args, exec, "k's tokens, got -7");
    args.kv_starts = &starts[1];
    args.kv_lengths = used;
    expect_fault(&args, exec, "the sequence's room, got 200");
    release(starts, 2);
}

static void test_kernel(kernel_case test, const rf_exec *exec) {
    static batch given;
    bool is_paged = test.page_size != 0;
    int64_t tokens = is_paged ? test.page_size : ROOM;
    given = (batch){.test = test, .max_pages = ROOM / tokens};
    for (int32_t sequence = 0; sequence < BATCH; sequence++)
        given.cuts[sequence + 1] = given.cuts[sequence] + test.queries[sequence];
    bool is_ragged = test.queries[0] != test.queries[1];
    int64_t q_shape[] = {BATCH, is_ragged ? given.cuts[BATCH] : test.queries[0], HEADS, test.dim};
    int64_t kv_shape[] = {is_paged ? ROOM * 5 / 4 / tokens : BATCH, tokens, KV_HEADS, test.dim};
    int64_t table_shape[] = {BATCH, given.max_pages}, cut_count = BATCH + 1;
    given.q = allocated(dtype_of(test.q), 4 - is_ragged, q_shape + is_ragged);
    given.k = allocated(dtype_of(test.kv), 4, kv_shape);
    given.v = allocated(dtype_of(test.kv), 4, kv_shape);
    fill_randomly(&given.q, 0, rfi_element_count(&given.q));
    fill_cache(&given);

    rf_tensor q = copy_to(device, &given.q), k = copy_to(device, &given.k),
              v = copy_to(device, &given.v), offsets = indices_on_device(given.cuts, 1, &cut_count),
              used = indices_on_device(lengths, 1, table_shape),
              starts = indices_on_device(given.starts, 1, table_shape),
              table = indices_on_device(given.table, 2, table_shape),
              results[] = {copy_to(device, &q),
                           rf_tensor_of(NULL, device, RF_FLOAT32, q.ndim - 1, q.shape)};
    EXPECT_OK(rf_alloc(&results[1]));
    rf_attention_args args = {.q = &q,
                              .k = &k,
                              .v = &v,
                              .out = &results[0],
                              .lse = &results[1],
                              .causal = true,
                              .q_offsets = is_ragged ? &offsets : NULL,
                              .kv_lengths = is_paged ? &used : NULL,
                              .page_table = is_paged ? &table : NULL,
                              .kv_starts = is_paged ? NULL : &starts};
    EXPECT_OK(rf_attention(&args, exec));
    EXPECT_OK(rf_check());
    rf_tensor found[] = {copy_to(rf_cpu(), &results[0]), copy_to(rf_cpu(), &results[1])};
    for (int32_t sequence = 0; sequence < BATCH; sequence++)
        for (int64_t row = given.cuts[sequence + 1] * HEADS - 1;
             row >= given.cuts[sequence] * HEADS; row -= 5 + row / 12)
            check_row(&given, sequence, row, found);
    check_merge(results, found);

    /* An infinity in the last value takes the GPU's path for hidden ones. */
    set_element(&given.v, key_start(&given, 0, lengths[0] - 1, 0), INFINITY);
    EXPECT_OK(rf_copy(&v, &given.v, NULL));
    EXPECT_OK(rf_attention(&args, exec));
    EXPECT_OK(rf_copy(&found[0], &results[0], NULL));
    for (int64_t query = 0; query + 1 < given.cuts[1]; query += 5)
        check_row(&given, 0, (given.cuts[1] - 2 - query) * HEADS, found);

    if (is_paged)
        check_bad_page(&given, args, exec);
    else
        check_bad_starts(args, &used, exec);
    release((rf_tensor[]){given.q, given.k, given.v, q, k, v, offsets, used, starts, table,
                          results[0], results[1], found[0], found[1]},
            14);
}

static void test_kernels(void) {
    static const kernel_case cases[] = {
        {RFI_BFLOAT16, RFI_BFLOAT16, 128, 16, {1, 1, 1}, "warps,cluster=1"},
        {RFI_BFLOAT16, RFI_BFLOAT16, 40, 16, {7, 7, 7}, "warps,cluster=5"},
        {RFI_FLOAT16, RFI_FLOAT8_E4M3FN, 80, 5, {2, 45, 1}, "warps"},
        {RFI_BFLOAT16, RFI_BFLOAT16, 128, 16, {50, 45, 1}, "bulk"},
        {RFI_FLOAT16, RFI_FLOAT16, 200, 8, {23, 23, 23}, "bulk"},
        {RFI_BFLOAT16, RFI_FLOAT8_E5M2, 64, 5, {23, 23, 23}, "bulk,blocks=2"},
        {RFI_FLOAT32, RFI_FLOAT16, 77, 3, {1, 40, 7}, "general"},
        {RFI_BFLOAT16, RFI_BFLOAT16, 128, 0, {50, 50, 50}, "bulk"},
        {RFI_FLOAT16, RFI_FLOAT16, 64, 0, {2, 45, 1}, "warps"},
        {RFI_FLOAT16, RFI_FLOAT8_E4M3FN, 128, 0, {1, 1, 1}, "warps,cluster=4"},
        {RFI_FLOAT32, RFI_FLOAT16, 77, 0, {40, 40, 40}, "general"},
        {RFI_BFLOAT16, RFI_BFLOAT16, 256, 16, {9, 9, 9}, "warps"},
    };
    /* A case that is skipped still checks the kernel that this GPU chooses for it. */
    for (int32_t i = 0; i < RFI_COUNT(cases); i++) {
        if (!is_chosen(i))
            continue;
        const char *strategy = cases[i].strategy;
        bool lacks_type = cases[i].q == RFI_BFLOAT16 && device_is("sm_75");
        bool is_skipped = skips(strategy) || skips_if(lacks_type, strategy);
        test_kernel(cases[i], &(rf_exec){.strategy = on_gpu() && !is_skipped ? strategy : NULL});
    }
}
