/* A kernel's constant may have the name of one that a helper uses for itself. Without a GPU it only
 * compiles. */
#include "core/cast.h"
#include "cuda/compile.h"
#include "cuda/launch.h"
#include "cuda/nvrtc.h"
#include "expect.h"
#include "problems.h"

enum { D = 24, HELPERS_D = 4 };

/* The helper doubles packs of its own D elements, and the kernel calls it for a row of its D. */
static const rfi_kernel kernel = {
    .name = "twice",
    .source =
        "#include \"cuda/device/kernel.cuh\"\n"
        "#include \"cuda/device/reals.cuh\"\n"
        "RFI_INLINE void double_pack(rfi_type type, rfi_line line, int64_t index) {\n"
        "    const int32_t D = 4;\n"
        "    pack loaded = load_reals_if(true, type, D, line, index * D);\n"
        "    uint64_t values[D];\n"
        "    for (int32_t i = 0; i < D; i++)\n"
        "        values[i] = rfi_float_bits(2 * rfi_as_float(real_in(type, RFI_FLOAT32, &loaded, "
        "i)));\n"
        "    store_reals(RFI_FLOAT32, type, D, line, index * D, values);\n"
        "}\n"
        "#include \"constants.h\"\n"
        "KERNEL(32, 1) twice(rfi_line line, int32_t, rfi_context) {\n"
        "    wait_for_previous_kernel();\n"
        "    if (threadIdx.x < D / 4)\n"
        "        double_pack(SPEC_TYPE, line, threadIdx.x);\n"
        "}\n",
    .constants = {"D", "SPEC_TYPE"},
};

static rfi_variant variant = {&kernel, {D}};

static rf_status plan_twice(const void *problem, const rfi_gpu_facts *gpu, const char *strategy,
                            rfi_gpu_plan *plan) {
    (void)problem, (void)gpu, (void)strategy;
    rfi_add_step(plan, variant, 1, 32, &(int32_t){0}, sizeof(int32_t));
    return RF_OK;
}

static void test_only_the_kernels_d_elements_are_doubled(rfi_type type) {
    const int64_t length = D + HELPERS_D;
    int32_t size = rfi_size_of(type);
    rf_tensor host = allocated(dtype_of(type), 1, &length);
    for (int32_t i = 0; i < length; i++)
        rfi_store_bits(size, (char *)host.data + i * size, rfi_cast(RFI_INT32, type, (uint64_t)i));
    rf_tensor moved = copy_to(rf_cuda(0), &host);
    rfi_call call = {.operation = &rfi_topk_operation, .exec = &(rf_exec){0}, .device = rf_cuda(0)};
    EXPECT_OK(rfi_launch(&call, plan_twice, &(rfi_line){moved.data, size, size}));
    EXPECT_OK(rf_copy(&host, &moved, NULL));
    for (int32_t i = 0; i < length; i++)
        CHECK(rfi_to_double(type, rfi_load_bits(size, (char *)host.data + i * size)) ==
              (i < D ? 2 * i : i));
    EXPECT_OK(rf_free(&host));
    EXPECT_OK(rf_free(&moved));
}

int main(void) {
    if (rfi_load_nvrtc() != RF_OK)
        return SKIPPED;
    static const rfi_type types[] = {RFI_FLOAT16, RFI_BFLOAT16, RFI_FLOAT32};
    bool runs = has_gpu();
    for (int32_t i = 0; i < RFI_COUNT(types); i++) {
        variant.constants[1] = types[i];
        rfi_gpu_facts gpu = chip(90);
        rfi_blob cubin;
        EXPECT_OK(rfi_compile(&variant, &gpu, &cubin, NULL));
        free(cubin.bytes);
        if (runs)
            test_only_the_kernels_d_elements_are_doubled(types[i]);
    }
    return runs ? 0 : SKIPPED;
}
