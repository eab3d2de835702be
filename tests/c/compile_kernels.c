/* Compiles, with no GPU, every kernel variant that the planners ask for over a spread of problems
 * and the example calls.
 *
 *     compile_kernels ARCH SHARD SHARDS [FOLDER]
 *
 * It takes one variant in SHARDS, and in shard 0 also the first of every kernel. It saves the
 * cubins in FOLDER if that is given. A warning or an undefined symbol is a failure, and on sm_90,
 * the chip that the kernels are tuned for, so is a spill or a stack frame. */
#include <elf.h>

#include "attention_problems.h"
#include "call_memory.h"
#include "check.h"
#include "cuda/compile.h"
#include "cuda/nvrtc.h"
#include "fold_problems.h"
#include "gemm_problems.h"
#include "layer_problems.h"
#include "problems.h"
#include "quantile_problems.h"
#include "random.h"
#include "search_problems.h"
#include "sort_problems.h"
#include "summary_problems.h"

enum { MAX_VARIANTS = 2048 };
enum {
    FOLD_PROBLEMS = 150,
    LAYER_PROBLEMS = 100,
    GEMM_PROBLEMS = 40,
    ATTENTION_PROBLEMS = 40,
    SEARCH_PROBLEMS = 40,
    SUMMARY_PROBLEMS = 50
};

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

/* Some kernels have thousands of variants. Of those that a spread of problems asks for, this keeps
 * enough to cover every pair of constants. */
static void remember_new_pairs(void) {
    for (int32_t step = 0; step < plan.step_count; step++)
        if (has_a_new_pair(&plan.steps[step].variant))
            remember_variant(&plan.steps[step].variant);
}

static void find_topk_variants(const rfi_gpu_facts *gpu) {
    static const topk_case cases[] = {
        {.rows = 999, .length = 20, .k = 8},
        {.rows = 99999, .length = 64, .k = 6},
        {.rows = 99999, .length = 150, .k = 16},
        {.rows = 9999, .length = 5000, .k = 3},
        {.rows = 9999, .length = 256, .k = 8},
        {.rows = 9999, .length = 999, .k = 100},
        {.rows = 9999, .length = 4096, .k = 512, .order = RF_ORDER_ANY},
        {.rows = 9999, .length = 12000, .k = 30},
        {.rows = 9999, .length = 99999, .k = 50},
        {.rows = 64, .length = 999999, .k = 50},
        {.rows = 1, .length = 99999, .k = 50},
        {.rows = 1, .length = 1 << 26, .k = 999},
        {.rows = 1, .length = 1 << 26, .k = 99999},
        {.rows = 99, .length = 99999, .k = 9999},
        {.rows = 999, .length = 999, .k = 8, .has_offsets = true},
        {.rows = 99, .length = 99999, .k = 99999, .has_offsets = true},
        {.rows = 9, .length = 99, .k = 99, .order = RF_ORDER_ANY},
    };
    static const rfi_type types[] = {RFI_FLOAT32, RFI_BFLOAT16, RFI_FLOAT64, RFI_INT8};
    for (int32_t i = 0; i < RFI_COUNT(cases); i++) {
        for (rfi_type type = 0; type < RFI_BOOL + 2 * RFI_COUNT(types); type++) {
            topk_case shape = cases[i];
            shape.has_columns = type >= RFI_BOOL && type % 2;
            shape.has_lengths = type >= RFI_BOOL && !shape.has_columns && !shape.has_offsets;
            CHECK(plan_topk_case(shape, type < RFI_BOOL ? type : types[(type - RFI_BOOL) / 2], gpu,
                                 &plan) == RF_OK);
            remember_new_pairs();
        }
    }
}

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
                          NULL,
                          i % 5 ? 0 : 4};
        if (test.form == OFFSETS && !test.masked && i % 2)
            test.strategy = "scan"; /* which these sizes are too small to choose */
        CHECK(plan_fold_case(made_valid(test), gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
}

static void find_sort_variants(const rfi_gpu_facts *gpu) {
    static const sort_case cases[] = {
        {.rows = 9, .length = 30},
        {.rows = 9, .length = 60, .is_transposed = true},
        {.rows = 9, .length = 999},
        {.rows = 9, .length = 99999, .lacks_indices = true},
        {.rows = 99999, .length = 1 << 26, .has_offsets = true},
    };
    for (rfi_type type = 0; type < RFI_BOOL; type++) {
        for (int32_t i = 0; i < RFI_COUNT(cases); i++) {
            CHECK(plan_sort_case(cases[i], type, gpu, &plan) == RF_OK);
            remember_new_pairs();
        }
    }
}

static void find_sample_variants(const rfi_gpu_facts *gpu) {
    for (rfi_type type = 0; rfi_is_float(type); type++) {
        for (int64_t rows = 1; rows < 9999; rows *= 999) {
            for (int32_t form = SAMPLE_PLAIN; form <= SAMPLE_EDITED; form++) {
                CHECK(plan_sample_case(rows, 99999, type, form, NULL, gpu, &plan) == RF_OK);
                remember_variants(&plan);
            }
        }
    }
}

static void find_quantile_variants(const rfi_gpu_facts *gpu) {
    static const int64_t lengths[] = {10, 30, 600, 1000, 3000};
    for (rfi_type type = RFI_UINT8; type <= RFI_UINT64; type++) {
        for (int32_t i = 0; i < 4 * RFI_COUNT(lengths); i++) {
            quantile_case shape = {999, lengths[i / 4], i % 2 ? 9 : 1, i / 2 % 2, NULL};
            CHECK(plan_quantile_case(shape, type, gpu, &plan) == RF_OK);
            remember_new_pairs();
        }
    }
}

static const rfi_gpu_facts *planned_gpu;

/* The linker sends every launch here, so a public function needs no GPU to show its plan. */
rf_status __wrap_rfi_launch(const rfi_call *call, rfi_planner *planner, const void *problem) {
    return rfi_make_plan(&plan, planner, problem, planned_gpu, call->exec->strategy, NULL);
}

static void find_example_variants(const rfi_gpu_facts *gpu) {
    planned_gpu = gpu;
    for (const example *given = examples; given < examples + RFI_COUNT(examples); given++) {
        draft sketch = draft_of(given, example_sizes);
        if (sketch.operation == &copy_operation) /* which asks the driver before it plans */
            continue;
        for (int32_t index = 0; index < MOST_FIELDS; index++)
            sketch.fields[index].device = rf_cuda(0);
        built_call call;
        build_call(&sketch, &call);
        plan.step_count = 0;
        EXPECT_OK(sketch.operation->call(call.args, call.exec));
        CHECK(plan.step_count > 0);
        remember_new_pairs();
        free_call(&call);
    }
}

/* The example calls are too small for most of the experts' tiles. */
static void find_expert_variants(void) {
    static const rfi_type types[] = {RFI_BFLOAT16, RFI_FLOAT16, RFI_FLOAT32};
    for (int32_t i = 0; i < 4 * RFI_COUNT(types); i++) {
        const int64_t tokens = (int64_t[]){1, 3, 200, 9999}[i % 4];
        const int64_t x[] = {tokens, 512}, pairs[] = {tokens, 2}, weight[] = {8, 512, 512},
                      half[] = {8, 512, 256};
        rf_dtype dtype = dtype_of(types[i / 4]);
        rf_tensor tensors[] = {rf_tensor_of(NULL, rf_cuda(0), dtype, 2, x),
                               rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 2, pairs),
                               rf_tensor_of(NULL, rf_cuda(0), RF_FLOAT32, 2, pairs),
                               rf_tensor_of(NULL, rf_cuda(0), dtype, 3, weight),
                               rf_tensor_of(NULL, rf_cuda(0), dtype, 3, half)};
        rf_mixture_of_experts_args args = {&tensors[0], &tensors[1], &tensors[2],
                                           &tensors[3], &tensors[4], .out = &tensors[0]};
        EXPECT_OK(rf_mixture_of_experts(&args, &(rf_exec){.plan = &(rf_plan){0}}));
        remember_new_pairs();

        rf_tensor packed = rf_tensor_of(NULL, rf_cuda(0), RF_UINT8, 1, (int64_t[]){1 << 24});
        args.gate_up = args.down = NULL;
        args.quantized_gate_up = (rf_quantized){&packed, 8, 512, 512, 1, 32, .has_zeros = true};
        args.quantized_down =
            (rf_quantized){&packed, 8, 512, 256, 128, 128, .format = RF_FORMAT_FP8};
        EXPECT_OK(rf_mixture_of_experts(&args, &(rf_exec){.plan = &(rf_plan){0}}));
        remember_new_pairs();
    }
}

static void find_variants(const rfi_gpu_facts *gpu) {
    find_topk_variants(gpu);
    find_fold_variants(gpu);
    find_sample_variants(gpu);
    find_sort_variants(gpu);
    find_quantile_variants(gpu);
    for (int32_t i = 0; i < LAYER_PROBLEMS; i++) {
        CHECK(plan_random_layer(i, gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < GEMM_PROBLEMS; i++) {
        gemm_case test = random_gemm_case();
        if (i % 4 == 0) /* A router's weight, which is narrow enough for split-K. */
            test.b = test.a = RFI_BFLOAT16, test.columns = 128, test.k = 7168;
        CHECK(plan_gemm_case(test, gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < GEMM_PROBLEMS; i++) {
        gemm_case test = random_quantized_case();
        if (i % 2 == 0) /* These take the largest tiles. */
            test.rows = 4096, test.k = 4096, test.columns = i % 4 ? 2048 : 20000;
        CHECK(plan_gemm_case(test, gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < SEARCH_PROBLEMS; i++) {
        search_case test = random_search_case();
        if (i % 2 == 0) /* Most types then nominate. */
            test.count = 1 << 24, test.k = 10, test.dim = rfi_round_up(test.dim, 16);
        if (i % 4 == 1) /* Most then take `lanes`. */
            test.queries = 5000, test.k = random_size(5), test.dim = random_size(3);
        CHECK(plan_search_case(test, gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < ATTENTION_PROBLEMS; i++) {
        CHECK((i % 8 ? plan_attention_case(random_attention_case(), gpu, &plan)
                     : plan_random_merge(gpu, &plan)) == RF_OK);
        remember_new_pairs();
    }
    for (int32_t i = 0; i < SUMMARY_PROBLEMS; i++) {
        CHECK(plan_summary_case(random_summary_case(), gpu, &plan) == RF_OK);
        remember_new_pairs();
    }
    find_example_variants(gpu);
    find_expert_variants();
}

static void save_cubin(const char *folder, const char *label, rfi_blob cubin) {
    rfi_text path = {0};
    rfi_append(&path, "%s/%s.cubin", folder, label);
    FILE *file = fopen(path.chars, "wb");
    CHECK(file && fwrite(cubin.bytes, cubin.size, 1, file) == 1 && fclose(file) == 0);
}

/* Such a symbol is a call into the driver, for something that the chip has no instruction for. The
 * driver also resolves the names that start with ".nv.", which are only addresses. */
static const char *undefined_symbol(const char *cubin) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)cubin;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(cubin + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        const Elf64_Sym *symbols = (const Elf64_Sym *)(cubin + table->sh_offset);
        for (size_t i = 1; table->sh_type == SHT_SYMTAB && i < table->sh_size / sizeof *symbols;
             i++) {
            const char *name = cubin + sections[table->sh_link].sh_offset + symbols[i].st_name;
            if (symbols[i].st_shndx == SHN_UNDEF && *name && strncmp(name, ".nv.", 4) != 0)
                return name;
        }
    }
    return NULL;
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
    const char *undefined = undefined_symbol(cubin.bytes);
    if (undefined)
        printf("%s: %s is undefined\n", label.chars, undefined);
    bool clean = !undefined && !strstr(report.bytes, "warning") &&
                 !strstr(report.bytes, "Performance Loss") && (in_registers || gpu->arch != 90);
    printf("%s: %.*s\n%s", label.chars, (int)strcspn(used, "\n"), used, clean ? "" : report.bytes);
    if (folder)
        save_cubin(folder, label.chars, cubin);
    free(cubin.bytes);
    free(report.bytes);
    return clean;
}

static bool is_first_of_its_kernel(const rfi_variant *variant) {
    const rfi_variant *first = variants;
    while (first->kernel != variant->kernel)
        first++;
    return first == variant;
}

/* The join serves only the products that wgmma has split. */
static bool needs_wgmma(const char *name) {
    return strstr(name, "/bulk") || strstr(name, "/split_k.cu");
}

/* The problems above must reach every kernel file, but for those that only sm_90 runs. */
static void check_that_every_kernel_was_found(const rfi_gpu_facts *gpu) {
    for (int32_t file = 0; file < rfi_embedded_count; file++) {
        const char *name = rfi_embedded_names[file];
        bool is_found =
            strcmp(strrchr(name, '.'), ".cu") != 0 || (gpu->arch != 90 && needs_wgmma(name));
        for (int i = 0; i < variant_count; i++)
            is_found |= strstr(variants[i].kernel->source, name) != NULL;
        if (!is_found)
            printf("no problem asks for %s\n", name);
        CHECK(is_found);
    }
}

static bool includes(const rfi_kernel *kernel, int32_t file) {
    static const char *texts[RFI_MOST_EMBEDDED];
    memcpy(texts, rfi_embedded_texts, (size_t)rfi_embedded_count * sizeof *texts);
    texts[file] = "";
    rfi_digest with = rfi_source_digest(kernel, rfi_embedded_texts),
               without = rfi_source_digest(kernel, texts);
    return memcmp(&with, &without, sizeof with) != 0;
}

/* A kernel that includes a faults.h may report its rules. Without that table, the message would not
 * name the argument. */
static bool has_words_for_its_faults(const rfi_kernel *kernel) {
    bool may_report = false, has_words = false;
    for (int32_t file = 0; file < rfi_embedded_count; file++) {
        const char *text = rfi_embedded_texts[file];
        if (strstr(text, "= RFI_FIRST_OWN_FAULT") && includes(kernel, file)) {
            may_report = true;
            has_words |= kernel->faults && strstr(text, kernel->faults->words[RFI_FIRST_OWN_FAULT]);
        }
    }
    if (may_report != has_words)
        printf("%s needs the table of its faults.h\n", kernel->name);
    return may_report == has_words;
}

int main(int count, char **words) {
    CHECK(count >= 4);
    if (rfi_load_nvrtc() != RF_OK) {
        printf("%s\n", rf_last_error());
        return SKIPPED;
    }
    rfi_gpu_facts gpu = chip((int32_t)strtol(words[1], NULL, 10));
    gpu.compiler = rfi_nvrtc.version;
    if (rfi_load_nvrtc_for(gpu.hardware) != RF_OK)
        return SKIPPED;
    long shard = strtol(words[2], NULL, 10), shards = strtol(words[3], NULL, 10);
    find_variants(&gpu);
    check_that_every_kernel_was_found(&gpu);
    bool clean = true;
    for (long i = 0; i < variant_count; i++)
        if (shard == 0 && is_first_of_its_kernel(&variants[i]))
            clean &= has_words_for_its_faults(variants[i].kernel);
    for (long i = 0; i < variant_count; i++)
        if (i % shards == shard || (shard == 0 && is_first_of_its_kernel(&variants[i])))
            clean &= compiles_cleanly(&variants[i], &gpu, count > 4 ? words[4] : NULL);
    return clean ? 0 : 1;
}
