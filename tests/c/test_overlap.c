/* The check for overlap, against marking each byte of seeded views, and on lists too long for it to
 * try every pair. No call here runs, so the long lists need no memory behind them. */
#include "core/overlap.h"
#include "expect.h"
#include "random.h"

#define SHAPE(...) ((const int64_t[]){__VA_ARGS__})

enum { MOST_DIMS = 4, ARENA = 1 << 15, MOST_LISTED = 6, LONG_LIST = 20000 };

static _Alignas(16) char arena[ARENA];
static uint32_t readers[ARENA], writers[ARENA], this_case; /* the last case to touch each byte */

typedef struct layout {
    int64_t shape[MOST_DIMS], strides[MOST_DIMS];
    rf_tensor tensor;
} layout;

typedef struct pair_args {
    const rf_tensor *in, *out;
} pair_args;

static rf_status check_pair(const rf_tensor *in, const rf_tensor *out) {
    static const rf_field fields[] = {{RFI_FIELD(pair_args, in, TENSOR)},
                                      {RFI_FIELD(pair_args, out, TENSOR), .written = true}};
    static const rf_operation operation = {.fields = fields, .field_count = 2};
    return rfi_check_tensors_apart(&operation, &(pair_args){in, out}, NULL);
}

static rf_status check_lists(const char *name, const void *args) {
    int32_t index = 0;
    while (strcmp(rf_operation_at(index)->name, name) != 0)
        index++;
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, rf_operation_at(index), args, NULL));
    return rfi_check_lists_apart(&call);
}

static void *random_address(const rf_tensor *like, int64_t spread) {
    int32_t size = rfi_element_size(like);
    return arena + ARENA / 2 + random_below(spread) / size * size;
}

/* Half of the strides are multiples of `row`, as those of one matrix's slices are. */
static void draw_layout(layout *drawn, int32_t ndim, int64_t row) {
    const rf_dtype types[] = {RF_INT8, RF_FLOAT16, RF_FLOAT32, RF_FLOAT64};
    for (int32_t dim = 0; dim < ndim; dim++) {
        drawn->shape[dim] = random_below(40) ? 1 + random_below(ndim > 2 ? 3 : 7) : 0;
        drawn->strides[dim] = random_below(2) ? row * (1 + random_below(3)) : random_below(14);
        drawn->strides[dim] *= random_below(4) ? 1 : -1;
    }
    drawn->tensor = rf_tensor_of(NULL, rf_cpu(), RANDOM_ENTRY(types), ndim, drawn->shape);
    drawn->tensor.strides = random_below(10) ? drawn->strides : NULL;
}

/* Whether the view meets a byte that this case has written, or writes one that it has read. */
static bool mark(const rf_tensor *view, const void *first, bool writes) {
    bool meets = false;
    int32_t size = rfi_element_size(view);
    for (int64_t element = 0; element < rfi_element_count(view); element++) {
        int64_t offset = (const char *)first - arena, rest = element;
        for (int32_t dim = 0; dim < view->ndim; rest /= view->shape[dim++])
            offset += rest % view->shape[dim] * rfi_stride(view, dim) * size;
        CHECK(offset >= 0 && offset + size <= ARENA);
        for (int64_t byte = offset; byte < offset + size; byte++) {
            meets |= writers[byte] == this_case || (writes && readers[byte] == this_case);
            (writes ? writers : readers)[byte] = this_case;
        }
    }
    return meets;
}

static bool draw_pair(rf_status *status) {
    layout in, out;
    int64_t row = 8 + random_below(17);
    draw_layout(&in, (int32_t)random_below(MOST_DIMS + 1), row);
    draw_layout(&out, (int32_t)random_below(MOST_DIMS + 1), row);
    in.tensor.data = random_address(&in.tensor, 96);
    out.tensor.data = random_address(&out.tensor, 96);
    *status = check_pair(&in.tensor, &out.tensor);
    mark(&in.tensor, in.tensor.data, false);
    return mark(&out.tensor, out.tensor.data, true);
}

static bool draw_blocks(rf_status *status) {
    layout likes[2];
    void *addresses[2][MOST_LISTED];
    rf_views lists[2];
    int64_t row = 8 + random_below(41), count = 1 + random_below(MOST_LISTED);
    bool meets = false;
    for (int32_t side = 0; side < 2; side++) {
        const rf_tensor *like = &likes[side].tensor;
        draw_layout(&likes[side], (int32_t)random_below(3), row);
        lists[side] = (rf_views){like, addresses[side], count, false};
        for (int64_t at = 0; at < count; at++) {
            addresses[side][at] = random_address(like, 600);
            meets |= mark(like, addresses[side][at], side == 1);
        }
    }
    *status =
        check_lists("copy_blocks", &(rf_copy_blocks_args){lists[0], .destinations = lists[1]});
    return meets;
}

static bool draw_matrices(rf_status *status) {
    rf_matrix tables[3][MOST_LISTED];
    rf_matrices lists[3];
    int64_t row = 8 + random_below(41), count = 1 + random_below(3);
    bool meets = false;
    for (int32_t side = 0; side < 3; side++) {
        lists[side] = (rf_matrices){tables[side], count, rf_cpu(), RF_FLOAT16, false};
        for (int64_t at = 0; at < count; at++) {
            layout drawn;
            draw_layout(&drawn, 2, row);
            drawn.tensor.dtype = RF_FLOAT16;
            drawn.tensor.strides = drawn.strides;
            tables[side][at] = (rf_matrix){random_address(&drawn.tensor, 3000), drawn.shape[0],
                                           drawn.shape[1], drawn.strides[0], drawn.strides[1]};
            meets |= mark(&drawn.tensor, tables[side][at].data, side == 2);
        }
    }
    *status = check_lists("grouped_gemm_lists",
                          &(rf_grouped_gemm_lists_args){lists[0], lists[1], .out = lists[2]});
    return meets;
}

static void test_a_call_is_refused_exactly_if_a_byte_is_shared(bool draw(rf_status *), int cases) {
    int refused = 0;
    for (int number = 0; number < cases; number++) {
        rf_status status;
        this_case++;
        bool meets = draw(&status);
        CHECK(has_status(status, meets ? RF_ERROR_VALUE : RF_OK, "overlap"));
        refused += meets;
    }
    CHECK(refused > cases / 5 && refused < cases * 4 / 5);
}

static rf_tensor bytes_at(int64_t offset, int32_t ndim, const int64_t *shape,
                          const int64_t *strides) {
    rf_tensor view = rf_tensor_of(arena + offset, rf_cpu(), RF_INT8, ndim, shape);
    view.strides = strides;
    return view;
}

static void test_vast_views_with_unequal_steps_are_told_apart(void) {
    rf_tensor fourths = bytes_at(0, 1, SHAPE(1LL << 50), SHAPE(4));
    rf_tensor sixths = bytes_at(1, 1, SHAPE(1LL << 50), SHAPE(6));
    EXPECT_OK(check_pair(&fourths, &sixths));
    sixths.byte_offset = 1;
    EXPECT_ERROR(check_pair(&fourths, &sixths), VALUE, "got an overlap with in");
}

/* Every second row's even columns, and every third row's odd ones, of a matrix of odd width. */
static void test_a_search_that_gives_up_refuses(void) {
    rf_tensor even = bytes_at(0, 2, SHAPE(1LL << 40, 3), SHAPE(2 * 7, 2));
    rf_tensor odd = bytes_at(1, 2, SHAPE(1LL << 40, 3), SHAPE(3 * 7, 2));
    EXPECT_ERROR(check_pair(&even, &odd), VALUE,
                 "out must have its own memory, got strides too irregular to tell it from in");
}

/* Shuffled blocks cache[:, page, :, head], of 8 bytes for each layer and token. Every block's range
 * of addresses meets all the others', and trying each pair would run out of steps. */
static void test_long_lists_of_interleaved_blocks_are_told_apart(int64_t pages) {
    static void *blocks[2 * LONG_LIST];
    const int64_t heads = 2 * LONG_LIST / pages, token = 8 * heads, page = 4 * token;
    for (int64_t at = 0; at < 2 * LONG_LIST; at++) {
        int64_t other = random_below(at + 1), offset = at / heads * page + at % heads * 8;
        blocks[at] = blocks[other];
        blocks[other] =
            (void *)((uintptr_t)arena + (uintptr_t)offset); // NOLINT(performance-no-int-to-ptr)
    }
    rf_tensor like = bytes_at(0, 3, SHAPE(3, 4, 8), SHAPE(pages * page, token, 1));
    rf_copy_blocks_args args = {.sources = {&like, blocks, LONG_LIST, false},
                                .destinations = {&like, blocks + LONG_LIST, LONG_LIST, false}};
    EXPECT_OK(check_lists("copy_blocks", &args));
    blocks[5] = blocks[LONG_LIST + 77];
    EXPECT_ERROR(check_lists("copy_blocks", &args), VALUE,
                 "destinations[77] must have its own memory, got an overlap with sources[5]");
    for (int64_t at = 1; at < LONG_LIST; at++)
        blocks[at] = blocks[0];
    EXPECT_OK(check_lists("copy_blocks", &args));
}

int main(void) {
    test_a_call_is_refused_exactly_if_a_byte_is_shared(draw_pair, 100000);
    test_a_call_is_refused_exactly_if_a_byte_is_shared(draw_blocks, 30000);
    test_a_call_is_refused_exactly_if_a_byte_is_shared(draw_matrices, 30000);
    test_vast_views_with_unequal_steps_are_told_apart();
    test_a_search_that_gives_up_refuses();
    test_long_lists_of_interleaved_blocks_are_told_apart(2);
    test_long_lists_of_interleaved_blocks_are_told_apart(200);
    test_long_lists_of_interleaved_blocks_are_told_apart(LONG_LIST);
    return 0;
}
