/* Per-layer chunks to one block and back, through pointer tables on the host and on the GPU.
 *
 *     test_block_kernels cpu|cuda */
#include "core/base.h"
#include "kernel_driver.h"

enum {
    LAYERS = 103,
    CHUNKS = 2 * LAYERS,
    TOKENS = 3,
    HEADS = 2,
    DIM = 12,
    CHUNK = TOKENS * HEADS * DIM
};

static const int64_t chunk_shape[] = {TOKENS, HEADS, DIM}, chunk_count = CHUNKS;
static const int64_t block_shape[] = {HEADS, LAYERS, 2, TOKENS, DIM};
static const int64_t strides_in_block[] = {DIM, CHUNKS *TOKENS *DIM, 1};

/* The chunks lie in reverse order, and every other one is aligned to no more than an element. */
static int64_t start_of(int64_t chunk) {
    return (CHUNKS - 1 - chunk) * (CHUNK + 1);
}

static rf_views views_of(const rf_tensor *like, void **addresses, bool on_device,
                         rf_tensor *table) {
    rf_tensor host = rf_tensor_of((void *)addresses, rf_cpu(), RF_UINT64, 1, &chunk_count);
    *table = copy_to(device, &host);
    return (rf_views){like, on_device ? (void **)table->data : addresses, CHUNKS, on_device};
}

static void expect_stacked(const rf_tensor *block) {
    rf_tensor found = copy_to(rf_cpu(), block);
    const int32_t *element = found.data;
    for (int32_t head = 0; head < HEADS; head++)
        for (int32_t chunk = 0; chunk < CHUNKS; chunk++)
            for (int32_t i = 0; i < TOKENS * DIM; i++)
                CHECK(*element++ == start_of(chunk) + (i / DIM * HEADS + head) * DIM + i % DIM);
    EXPECT_OK(rf_free(&found));
}

static void test_chunks_go_to_a_block_and_back(bool sources_on_device,
                                               bool destinations_on_device) {
    const int64_t length = CHUNKS * (CHUNK + 1) - 1;
    rf_tensor host = allocated(RF_INT32, 1, &length),
              host_block = allocated(RF_INT32, 5, block_shape);
    for (int32_t i = 0; i < length; i++)
        ((int32_t *)host.data)[i] = i;
    memset(host_block.data, 0xff, sizeof(int32_t[CHUNKS][CHUNK]));
    rf_tensor pool = copy_to(device, &host), block = copy_to(device, &host_block), tables[2];
    void *chunks[CHUNKS], *places[CHUNKS];
    for (int64_t chunk = 0; chunk < CHUNKS; chunk++) {
        chunks[chunk] = (int32_t *)pool.data + start_of(chunk);
        places[chunk] = (int32_t *)block.data + chunk * TOKENS * DIM;
    }
    rf_tensor chunk_like = rf_tensor_of(NULL, device, RF_INT32, 3, chunk_shape),
              place_like = chunk_like;
    place_like.strides = strides_in_block;
    rf_copy_blocks_args args = {
        .sources = views_of(&chunk_like, chunks, sources_on_device, &tables[0]),
        .destinations = views_of(&place_like, places, destinations_on_device, &tables[1])};
    EXPECT_OK(rf_copy_blocks(&args, NULL));
    expect_stacked(&block);

    memset(host.data, 0xff, (size_t)length * sizeof(int32_t));
    EXPECT_OK(rf_copy(&pool, &host, NULL));
    EXPECT_OK(rf_copy_blocks(
        &(rf_copy_blocks_args){.sources = args.destinations, .destinations = args.sources}, NULL));
    EXPECT_OK(rf_copy(&host, &pool, NULL));
    for (int32_t i = 0; i < length; i++)
        CHECK(((int32_t *)host.data)[i] == (i % (CHUNK + 1) < CHUNK ? i : -1));

    chunks[204] = NULL;
    if (sources_on_device) {
        rf_tensor spoiled = rf_tensor_of((void *)chunks, rf_cpu(), RF_UINT64, 1, &chunk_count);
        EXPECT_OK(rf_copy(&tables[0], &spoiled, NULL));
        EXPECT_OK(rf_copy_blocks(&args, NULL));
    }
    EXPECT_ERROR(
        sources_on_device ? rf_check() : rf_copy_blocks(&args, NULL), VALUE,
        "sources must have addresses that are aligned and not null, got 0 at position 204");
    rf_tensor *all[] = {&host, &host_block, &pool, &block, &tables[0], &tables[1]};
    for (int32_t i = 0; i < RFI_COUNT(all); i++)
        EXPECT_OK(rf_free(all[i]));
}

static void test_bad_tables_are_refused(void) {
    int32_t elements[2];
    void *first[] = {&elements[0]}, *second[] = {&elements[1]};
    rf_tensor like = rf_tensor_of(NULL, rf_cpu(), RF_INT32, 0, NULL);
    const rf_views source = {&like, first, 1, false};
    const struct {
        rf_views destinations;
        const char *words;
    } cases[] = {
        {{&like, first, 1, false}, "destinations[0] must have its own memory"},
        {{&like, second, 0, false}, "destinations must be as many as the 1 sources, got 0"},
        {{&like, second, -1, false}, "destinations must have a count of at least 0"},
        {{&like, NULL, 1, false}, "destinations must have addresses, got NULL"},
        {{&like, second, 1, true}, "destinations must be on a GPU"}};
    for (int32_t i = 0; i < RFI_COUNT(cases); i++)
        EXPECT_ERROR(rf_copy_blocks(&(rf_copy_blocks_args){.sources = source,
                                                           .destinations = cases[i].destinations},
                                    NULL),
                     VALUE, cases[i].words);
    EXPECT_OK(rf_copy_blocks(&(rf_copy_blocks_args){0}, NULL));
}

static void test_kernels(void) {
    for (int32_t placement = 0; placement < (on_gpu() ? 4 : 1); placement++)
        test_chunks_go_to_a_block_and_back(placement & 1, placement & 2);
    test_bad_tables_are_refused();
}
