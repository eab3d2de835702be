/* What a planner is given and what it returns. A planner is a pure function, so it can be tested,
 * and its kernels compiled, without a GPU. */
#pragma once

#include "core/base.h"
#include "core/status.h"
#include "cuda/context.h"
#include "cuda/strategy.h"

/* A GPU or a context's part of it, or the older one that it is asked to act as. */
typedef struct rfi_gpu_facts {
    int32_t arch;     /* the features that may be used: 90 for sm_90 */
    int32_t hardware; /* what the code is compiled for, in the same form */
    int32_t multiprocessors;
    int32_t shared_bytes; /* the most that one block may have */
    int32_t max_cluster;  /* blocks; 1 without clusters */
    int32_t compiler;     /* NVRTC's version: 12050 for 12.5 */
} rfi_gpu_facts;

enum { RFI_MAX_CONSTANTS = 12, RFI_MAX_STEPS = 32, RFI_MAX_SETTINGS_BYTES = 96 };
enum { RFI_MAX_PARAMETER_BYTES = 4096 }; /* of a kernel, before CUDA 12.1 */

/* A kernel's parameters are the operation's problem struct, its step's settings, rfi_context, and
 * if it wants them, rfi_encoded_maps. Its source gets the constants by including "constants.h". */
typedef struct rfi_kernel {
    const char *name;
    const char *source;
    const char *constants[RFI_MAX_CONSTANTS];
} rfi_kernel;

/* The `source` of a kernel in an embedded file. */
#define RFI_EMBEDDED(path) "#include \"" path "\"\n"

typedef struct rfi_variant {
    const rfi_kernel *kernel;
    int32_t constants[RFI_MAX_CONSTANTS];
} rfi_variant;

typedef struct rfi_step {
    rfi_variant variant;
    const void *problem; /* in place of the operation's, for a kernel of another's */
    int64_t blocks;      /* see block_number in device/kernel.h */
    int32_t threads, shared_bytes;
    int32_t cluster;  /* blocks per cluster; 0 for none */
    bool cooperative; /* all blocks are resident at once */
    _Alignas(8) char settings[RFI_MAX_SETTINGS_BYTES];
} rfi_step;

/* A stack of matrices of 16-bit elements, from which sm_90 copies boxes to shared memory. A box has
 * rows of 128 bytes, which arrive swizzled, and zeros where it overhangs. */
typedef struct rfi_tensor_map {
    void *first;
    int64_t extents[4]; /* innermost first; the last is 0 if there are only three */
    int64_t strides[3]; /* in bytes, of all but the innermost */
    uint32_t box[4];
} rfi_tensor_map;

typedef struct rfi_gpu_plan {
    const char *strategy;
    int64_t workspace_bytes;
    int64_t zeroed_bytes; /* at the start of the workspace, before the first step */
    int32_t map_count, step_count;
    rfi_tensor_map maps[RFI_MAX_MAPS];
    rfi_step steps[RFI_MAX_STEPS];
} rfi_gpu_plan;

/* `plan` arrives empty. `strategy` is the caller's forced one, or NULL. */
typedef rf_status rfi_planner(const void *problem, const rfi_gpu_facts *gpu, const char *strategy,
                              rfi_gpu_plan *plan);

void rfi_clear_plan(rfi_gpu_plan *plan);

rfi_step *rfi_add_step(rfi_gpu_plan *plan, rfi_variant variant, int64_t blocks, int32_t threads,
                       const void *settings, size_t settings_bytes);

/* Whether the hardware can take its address, extents and strides. It has three dimensions. */
bool rfi_can_map(const rfi_tensor_map *map);
void rfi_add_map(rfi_gpu_plan *plan, rfi_tensor_map map, int32_t box_width, int32_t box_rows);

/* Appends `bytes` to the workspace, and returns their offset. Zeroed parts must be added first. */
int64_t rfi_add_workspace(rfi_gpu_plan *plan, int64_t bytes);
int64_t rfi_add_zeroed_workspace(rfi_gpu_plan *plan, int64_t bytes);

/* The most elements, up to `vector`, that one access can take from rows whose rfi_offsets_of is
 * `offsets`. An absent tensor has the size 0. */
int32_t rfi_fit_vector(int32_t vector, int32_t size, int64_t step, uint64_t offsets);

/* How many blocks a multiprocessor's shared memory has room for. */
int64_t rfi_blocks_in_shared_memory(const rfi_gpu_facts *gpu, int64_t dynamic_bytes);

/* The most blocks in each of `clusters` clusters that leave every block its own multiprocessor. */
int64_t rfi_cluster_blocks(const rfi_gpu_facts *gpu, int64_t clusters);

/* Refuses a forced strategy "cluster" that this GPU cannot run. */
rf_status rfi_check_cluster(const rfi_gpu_facts *gpu, int64_t blocks);

/* How many elements may survive device/guess.h's guess at the best k, when `groups` threads sample
 * one in `stride`, and chance leaves `deviations` more than expected. Infinite if the groups
 * saturate. */
double rfi_most_survivors(int64_t k, int64_t stride, int64_t groups, double deviations);
