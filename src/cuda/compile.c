#include "cuda/compile.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"
#include "cuda/nvrtc.h"

enum { NVRTC_OUT_OF_MEMORY = 1 };

/* FMA contraction is off, so that the GPU rounds where the CPU does. */
static const char *const fixed_options[] = {"--std=c++17", "-default-device", "--fmad=false",
                                            "--device-int128"};

typedef struct recipe {
    rfi_text constants;
    char hardware[32], features[32];
    const char *options[RFI_COUNT(fixed_options) + 3];
    int32_t option_count;
} recipe;

static void write_recipe(recipe *out, const rfi_variant *variant, const rfi_gpu_facts *gpu) {
    *out = (recipe){0};
    const char *const *names = variant->kernel->constants;
    for (int32_t i = 0; i < RFI_MAX_CONSTANTS && names[i]; i++)
        rfi_append(&out->constants, "static const int %s = %d;\n", names[i], variant->constants[i]);
    (void)snprintf(out->hardware, sizeof out->hardware, "-arch=sm_%d%s", gpu->hardware,
                   gpu->hardware == 90 ? "a" : "");
    (void)snprintf(out->features, sizeof out->features, "-DRFI_ARCH=%d", gpu->arch);
    for (int32_t i = 0; i < RFI_COUNT(fixed_options); i++)
        out->options[out->option_count++] = fixed_options[i];
    out->options[out->option_count++] = out->hardware;
    out->options[out->option_count++] = out->features;
}

static void digest_string(rfi_digest *digest, const char *string) {
    rfi_digest_bytes(digest, string, strlen(string) + 1);
}

static int32_t find_embedded(const char *name, size_t length) {
    for (int32_t file = 0; file < rfi_embedded_count; file++)
        if (strncmp(rfi_embedded_names[file], name, length) == 0 &&
            !rfi_embedded_names[file][length])
            return file;
    return -1;
}

/* This hashes a text and, once each, the embedded files that it includes under any condition. It
 * finds only directives that are spelled as clang-format leaves them. */
static void digest_source(rfi_digest *digest, const char *text, const char *const *texts,
                          bool *is_seen) {
    static const char directive[] = "#include \"";
    digest_string(digest, text);
    while ((text = strstr(text, directive))) {
        text += strlen(directive);
        int32_t file = find_embedded(text, strcspn(text, "\""));
        if (file >= 0 && !is_seen[file]) {
            is_seen[file] = true;
            digest_source(digest, texts[file], texts, is_seen);
        }
    }
}

rfi_digest rfi_source_digest(const rfi_kernel *kernel, const char *const *texts) {
    bool is_seen[RFI_MOST_EMBEDDED] = {0};
    rfi_digest digest = {0};
    digest_source(&digest, kernel->source, texts, is_seen);
    return digest;
}

rfi_digest rfi_variant_digest(const rfi_variant *variant, const rfi_gpu_facts *gpu) {
    recipe steps;
    write_recipe(&steps, variant, gpu);
    rfi_digest digest = rfi_source_digest(variant->kernel, rfi_embedded_texts);
    digest_string(&digest, steps.constants.chars);
    for (int32_t i = 0; i < steps.option_count; i++)
        digest_string(&digest, steps.options[i]);
    rfi_digest_bytes(&digest, &rfi_nvrtc.version, sizeof rfi_nvrtc.version);
    return digest;
}

static rf_status create_program(const rfi_kernel *kernel, const char *constants, void **program) {
    size_t count = (size_t)rfi_embedded_count + 1;
    const char **names = malloc(2 * count * sizeof *names);
    if (!names)
        return RFI_NO_MEMORY("compiling %s", kernel->name);
    const char **texts = names + count;
    names[0] = "constants.h";
    texts[0] = constants;
    memcpy(names + 1, rfi_embedded_names, (count - 1) * sizeof *names);
    memcpy(texts + 1, rfi_embedded_texts, (count - 1) * sizeof *texts);
    int result = rfi_nvrtc.nvrtcCreateProgram(program, kernel->source, kernel->name, (int)count,
                                              texts, names);
    free(names);
    if (result == NVRTC_OUT_OF_MEMORY)
        return RFI_NO_MEMORY("compiling %s", kernel->name);
    if (result != 0)
        return RFI_FAIL(RF_ERROR_DEVICE, "NVRTC could not start on %s (error %d)", kernel->name,
                        result);
    return RF_OK;
}

/* This returns NVRTC's result. The blob is empty on failure. */
static int fetch(void *program, int (*get_size)(void *, size_t *), int (*get)(void *, char *),
                 rfi_blob *blob) {
    *blob = (rfi_blob){0};
    int result = get_size(program, &blob->size);
    if (result == 0) {
        blob->bytes = malloc(blob->size + 1);
        result = blob->bytes ? get(program, blob->bytes) : NVRTC_OUT_OF_MEMORY;
    }
    if (result != 0) {
        free(blob->bytes);
        *blob = (rfi_blob){0};
    }
    return result;
}

rf_status rfi_compile(const rfi_variant *variant, const rfi_gpu_facts *gpu, rfi_blob *cubin,
                      rfi_blob *report) {
    RFI_TRY(rfi_load_nvrtc_for(gpu->hardware));
    recipe steps;
    write_recipe(&steps, variant, gpu);
    if (report)
        steps.options[steps.option_count++] = "--ptxas-options=-v";
    void *program = NULL;
    RFI_TRY(create_program(variant->kernel, steps.constants.chars, &program));

    *cubin = (rfi_blob){0};
    int result = rfi_nvrtc.nvrtcCompileProgram(program, steps.option_count, steps.options);
    if (result == 0)
        result = fetch(program, rfi_nvrtc.nvrtcGetCUBINSize, rfi_nvrtc.nvrtcGetCUBIN, cubin);
    rfi_blob log;
    (void)fetch(program, rfi_nvrtc.nvrtcGetProgramLogSize, rfi_nvrtc.nvrtcGetProgramLog, &log);
    rfi_nvrtc.nvrtcDestroyProgram(&program);

    rf_status status = RF_OK;
    if (result == NVRTC_OUT_OF_MEMORY)
        status = RFI_NO_MEMORY("compiling %s", variant->kernel->name);
    else if (result != 0)
        status = RFI_FAIL(RF_ERROR_DEVICE, "NVRTC %d.%d could not compile %s for sm_%d: %s",
                          rfi_nvrtc.version / 1000, rfi_nvrtc.version % 1000 / 10,
                          variant->kernel->name, gpu->hardware, log.bytes ? log.bytes : "");
    if (report)
        *report = log;
    else
        free(log.bytes);
    return status;
}
