/* Turning a kernel variant into a cubin, through the disk cache. None of this needs a GPU. */
#pragma once

#include "cuda/disk_cache.h"
#include "cuda/plan.h"

/* The device files and shared headers, which the build embeds under their paths from src/. */
enum { RFI_MOST_EMBEDDED = 1024 };
extern const int32_t rfi_embedded_count;
extern const char *const rfi_embedded_names[];
extern const char *const rfi_embedded_texts[];

/* Always compiles. If `report` is given it gets NVRTC's log, with ptxas's register and spill
 * counts. The caller frees both. */
rf_status rfi_compile(const rfi_variant *variant, const rfi_gpu_facts *gpu, rfi_blob *cubin,
                      rfi_blob *report);

/* Covers a kernel's source and the files that it includes, and no others, so that a change to one
 * family's kernels leaves the rest cached. `texts` are those of the embedded files. */
rfi_digest rfi_source_digest(const rfi_kernel *kernel, const char *const *texts);

/* Covers all that the cubin depends on. NVRTC must be loaded. */
rfi_digest rfi_variant_digest(const rfi_variant *variant, const rfi_gpu_facts *gpu);
