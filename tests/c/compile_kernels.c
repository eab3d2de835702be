/* Compiles, with no GPU, every kernel variant that the planners ask for over a spread of problems.
 *
 *     compile_kernels ARCH SHARD SHARDS [FOLDER]
 *
 * It takes one variant in SHARDS, and saves the cubins in FOLDER if that is given. On sm_90, the
 * chip that the kernels are tuned for, a spill or a stack frame is a failure. */
#include "attention_problems.h"
#include "check.h"
#include "cuda/compile.h"
#include "cuda/nvrtc.h"
#include "fold_problems.h"
#include "gemm_problems.h"
#include "layer_problems.h"
#include "problems.h"
#include "random.h"

enum { MAX_VARIANTS = 1024 };
enum { FOLD_PROBLEMS = 150, LAYER_PROBLEMS = 100, GEMM_PROBLEMS = 40, ATTENTION_PROBLEMS = 40 };

static rfi_variant variants[MAX_VARIANTS];
static int variant_count;

static void remember_variant(const rfi_variant *variant) {
    int known = 0;
    while (known < variant_count && memcmp(&variants[known], variant, sizeof *variant) != 0)
        known++;
    CHECK(known < MAX_VARIANTS);
    variants[known] = *variant;
    variant_count += known == variant_count;
}

static void remember_variants(const rfi_gpu_plan *plan) {
    for (int32_t step = 0; step < plan->step_count; step++)
        remember_variant(&plan->steps[step].variant);
}

static rfi_gpu_plan plan;

static void find_topk_variants(const rfi_gpu_facts *gpu) {
    static const topk_case cases[] = {
        {.rows = 9999, .length = 100, .k = 8},
        {.rows = 9999, .length = 200, .k = 8},
        {.rows = 9999, .length = 20, .k = 8},
        {.rows = 1, .length = 1 << 26, .k = 1 << 26},
        {.rows = 9999, .length = 999, .k = 8},
        {.rows = 9999, .length = 99999, .k = 50},
        {.rows = 16, .length = 99999, .k = 50},
        {.rows = 1, .length = 1 << 26, .k = 99999},
        {.rows = 999, .length = 999, .k = 8, .has_offsets = true},
        {.rows = 9, .length = 99, .k = 99, .order = RF_ORDER_ANY},
    };
    for (rfi_type type = 0; type < RFI_BOOL; type++) {
        for (int32_t i = 0; i < RFI_COUNT(cases); i++) {
            for (int general = 0; general < 2; general++) {
                topk_case shape = cases[i];
                shape.has_lengths = general && !shape.has_offsets;
                CHECK(plan_topk_case(shape, type, gpu, &plan) == RF_OK);
                remember_variants(&plan);
            }
        }
    }
}

/* Whether a variant has a pair of constants that no earlier one has. */
static bool has_a_new_pair(const rfi_variant *variant) {
    for (int32_t a = 0; a < RFI_MAX_CONSTANTS; a++) {
        for (int32_t b = a; b < RFI_MAX_CONSTANTS; b++) {
            const rfi_variant *known = variants;
            while (known < variants + variant_count &&
                   (known->kernel != variant->kernel ||
                    known->constants[a] != variant->constants[a] ||
                    known->constants[b] != variant->constants[b]))
                known++;
            if (known == variants + variant_count)
                return true;
        }
    }
    return false;
}

static void remember_new_pairs(void) {
    for (int32_t step = 0; step < plan.step_count; step++)
        if (has_a_new_pair(&plan.steps[step].variant))
            remember_variant(&plan.steps[step].variant);
}

/* The folds have thousands of variants. Of those that a spread of problems asks for, these cover
 * every pair of constants. */
static void find_fold_variants(const rfi_gpu_facts *gpu) {
    static const rfi_type types[] = {RFI_FLOAT32,       RFI_BFLOAT16, RFI_FLOAT64,
                                     RFI_FLOAT8_E4M3FN, RFI_INT8,     RFI_UINT64};
    for (int32_t i = 0; i < FOLD_PROBLEMS; i++) {
        rfi_type type = i < RFI_BOOL ? i : types[random_below(RFI_COUNT(types))];
        fold_case test = {(fold_form)(i % FORM_COUNT),
                          (rf_op)random_below(7),
                          type,
                          random_size(12),
                          random_size(18),
                          random_size(5) << random_below(4),
                          random_below(2),
                          random_below(4) == 0,
                          random_below(3) == 0,
                          NULL};
        CHECK(plan_fold_case(made_valid(test), gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
}

static void find_sample_variants(const rfi_gpu_facts *gpu) {
    for (rfi_type type = 0; rfi_is_float(type); type++) {
        for (int64_t rows = 1; rows < 9999; rows *= 999) {
            CHECK(plan_sample_case(rows, 99999, type, NULL, gpu, &plan) == RF_OK);
            remember_variants(&plan);
        }
    }
}

static void find_variants(const rfi_gpu_facts *gpu) {
    find_topk_variants(gpu);
    find_fold_variants(gpu);
    find_sample_variants(gpu);
    for (int32_t i = 0; i < LAYER_PROBLEMS; i++) {
        CHECK(plan_random_layer(i, gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < GEMM_PROBLEMS; i++) {
        CHECK(plan_gemm_case(random_gemm_case(), gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < ATTENTION_PROBLEMS; i++) {
        CHECK((i % 8 ? plan_attention_case(random_attention_case(), gpu, &plan)
                     : plan_random_merge(gpu, &plan)) == RF_OK);
        remember_new_pairs();
    }
}

static void save_cubin(const char *folder, const char *label, rfi_blob cubin) {
    rfi_text path = {0};
    rfi_append(&path, "%s/%s.cubin", folder, label);
    FILE *file = fopen(path.chars, "wb");
    CHECK(file && fwrite(cubin.bytes, cubin.size, 1, file) == 1 && fclose(file) == 0);
}

static bool compiles_cleanly(const rfi_variant *variant, const rfi_gpu_facts *gpu,
                             const char *folder) {
    rfi_text label = {0};
    rfi_append(&label, "%s", variant->kernel->name);
    for (int32_t i = 0; i < RFI_MAX_CONSTANTS && variant->kernel->constants[i]; i++)
        rfi_append(&label, "-%d", variant->constants[i]);
    rfi_blob cubin, report;
    if (rfi_compile(variant, gpu, &cubin, &report) != RF_OK) {
        printf("%s\n", rf_last_error());
        exit(1);
    }
    const char *frame = strstr(report.bytes, " bytes stack frame"),
               *used = strstr(report.bytes, "Used");
    CHECK(frame && used);
    bool in_registers = strstr(report.bytes, " 0 bytes stack frame, 0 bytes spill stores") != NULL;
    bool clean = !strstr(report.bytes, "warning") && (in_registers || gpu->arch != 90);
    printf("%s: %.*s\n%s", label.chars, (int)strcspn(used, "\n"), used, clean ? "" : report.bytes);
    if (folder)
        save_cubin(folder, label.chars, cubin);
    free(cubin.bytes);
    free(report.bytes);
    return clean;
}

int main(int count, char **words) {
    CHECK(count >= 4);
    if (rfi_load_nvrtc() != RF_OK) {
        printf("%s\n", rf_last_error());
        return SKIPPED;
    }
    rfi_gpu_facts gpu = chip((int32_t)strtol(words[1], NULL, 10));
    gpu.compiler = rfi_nvrtc.version;
    if (gpu.arch >= 100 && rfi_nvrtc.version < 12080)
        return SKIPPED;
    long shard = strtol(words[2], NULL, 10), shards = strtol(words[3], NULL, 10);
    find_variants(&gpu);
    bool clean = true;
    for (long i = shard; i < variant_count; i += shards)
        clean &= compiles_cleanly(&variants[i], &gpu, count > 4 ? words[4] : NULL);
    return clean ? 0 : 1;
}
