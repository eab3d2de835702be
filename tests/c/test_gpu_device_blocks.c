/* The folds, scans and edge loads of src/cuda/device, each on its own. Without a GPU
 * it only compiles. */
#include "cuda/compile.h"
#include "cuda/launch.h"
#include "cuda/nvrtc.h"
#include "expect.h"
#include "problems.h"

enum { THREADS = 96, BLOCKS = 3, ALL = THREADS * BLOCKS, RESULTS = 7, LEAD = 3, LENGTH = 21 };

static const rfi_kernel kernel = {
    .name = "blocks",
    .source =
        "#include \"cuda/device/block.cuh\"\n"
        "#include \"cuda/device/kernel.cuh\"\n"
        "#include \"cuda/device/vector.cuh\"\n"
        "typedef struct { uint32_t *in, *out; } buffers;\n"
        "KERNEL(96, 1) blocks(buffers memory, uint2 row, rfi_context) {\n"
        "    __shared__ uint32_t scratch[2][WARP_SIZE];\n"
        "    wait_for_previous_kernel();\n"
        "    uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, mine = memory.in[thread];\n"
        "    uint32_t *out = memory.out + 7 * thread;\n"
        "    out[0] = warp_fold(RFI_OP_MIN, mine);\n"
        "    out[1] = warp_scan(mine);\n"
        "    out[2] = block_fold(RFI_OP_MAX, mine, scratch[0]);\n"
        "    scanned sums = block_scan(mine, scratch[1]);\n"
        "    out[3] = sums.before, out[4] = sums.total;\n"
        "    span bytes = span_of(1, (char *)memory.in + row.x, 1, row.y);\n"
        "    out[5] = load_vector(1, &bytes, 0).words[0], out[6] = load_vector(1, &bytes, "
        "1).words[2];\n"
        "}\n",
};

static rf_status plan_blocks(const void *problem, const rfi_gpu_facts *gpu, const char *strategy,
                             rfi_gpu_plan *plan) {
    (void)problem, (void)gpu, (void)strategy;
    uint32_t row[] = {LEAD, LENGTH};
    rfi_add_step(plan, (rfi_variant){.kernel = &kernel}, BLOCKS, THREADS, row, sizeof row);
    return RF_OK;
}

static uint32_t input[ALL];

typedef struct folds {
    uint32_t sum, least, most;
} folds;

static folds fold(int begin, int end) {
    folds all = {0, UINT32_MAX, 0};
    for (int i = begin; i < end; i++)
        all = (folds){all.sum + input[i], (uint32_t)rfi_min(all.least, input[i]),
                      (uint32_t)rfi_max(all.most, input[i])};
    return all;
}

static void check_thread(int thread, const uint32_t *out) {
    int warp = thread / 32 * 32, block = thread / THREADS * THREADS;
    CHECK(out[0] == fold(warp, warp + 32).least && out[1] == fold(warp, thread).sum);
    CHECK(out[2] == fold(block, block + THREADS).most && out[3] == fold(block, thread).sum);
    CHECK(out[4] == fold(block, block + THREADS).sum);
    CHECK(out[5] == (input[0] & 0xff000000) && out[6] == 0); /* bytes 3 to 23 are the row */
}

static void test_on(const char *instruction_set) {
    static uint32_t output[ALL][RESULTS];
    static const rf_operation operation = {.name = "blocks"};
    rf_tensor host_in = rf_tensor_of(input, rf_cpu(), RF_UINT32, 1, (int64_t[]){ALL});
    rf_tensor host_out = rf_tensor_of(output, rf_cpu(), RF_UINT32, 2, (int64_t[]){ALL, RESULTS});
    memset(output, 0xff, sizeof output);
    rf_tensor in = copy_to(rf_cuda(0), &host_in), out = copy_to(rf_cuda(0), &host_out);
    rfi_call call = {.operation = &operation,
                     .exec = &(rf_exec){.instruction_set = instruction_set},
                     .device = rf_cuda(0)};
    EXPECT_OK(rfi_launch(&call, plan_blocks, (void *[]){in.data, out.data}));
    EXPECT_OK(rf_copy(&host_out, &out, NULL));
    for (int thread = 0; thread < ALL; thread++)
        check_thread(thread, output[thread]);
    EXPECT_OK(rf_free(&in));
    EXPECT_OK(rf_free(&out));
}

int main(void) {
    rfi_gpu_facts hopper = chip(90);
    rfi_blob cubin;
    if (!has_gpu()) {
        if (rfi_load_nvrtc() != RF_OK)
            return SKIPPED;
        EXPECT_OK(rfi_compile(&(rfi_variant){.kernel = &kernel}, &hopper, &cubin, NULL));
        free(cubin.bytes);
        return SKIPPED;
    }
    for (uint32_t i = 0; i < ALL; i++)
        input[i] = (i + 7) * 2654435761U;
    test_on(NULL);
    test_on("sm_75");
    return 0;
}
