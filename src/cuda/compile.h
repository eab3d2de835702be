/* These functions compile a kernel variant to a cubin, and find its key in the disk cache. None of
 * this needs a GPU. */
#pragma once

#include "cuda/disk_cache.h"
#include "cuda/plan.h"

/* The build embeds the device files and the headers that they include, under their paths from
 * src/. */
enum { RFI_MOST_EMBEDDED = 1024 };
extern const int32_t rfi_embedded_count;
extern const char *const rfi_embedded_names[];
extern const char *const rfi_embedded_texts[];

/* This compiles without looking in a cache. The result is a cubin, since the driver may be too old
 * for NVRTC's PTX. If `report` is given it gets NVRTC's log, with ptxas's register and spill
 * counts. The caller frees both blobs. */
rf_status rfi_compile(const rfi_variant *variant, const rfi_gpu_facts *gpu, rfi_blob *cubin,
                      rfi_blob *report);

/* This digest covers a kernel's source and the files that it includes, and no others, so that a
 * change to one family's kernels leaves the rest cached. `texts` are those of the embedded
 * files. */
rfi_digest rfi_source_digest(const rfi_kernel *kernel, const char *const *texts);

/* This digest covers all that the cubin depends on. NVRTC must be loaded. */
rfi_digest rfi_variant_digest(const rfi_variant *variant, const rfi_gpu_facts *gpu);
