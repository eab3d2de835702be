#include "cuda/plan.h"

#include <inttypes.h>
#include <math.h>

#include "cuda/geometry.h"

enum { WORKSPACE_ALIGNMENT = 128 };

/* Leaves the steps alone: they are several kilobytes, and this runs on every call. */
void rfi_clear_plan(rfi_gpu_plan *plan) {
    plan->strategy = "none";
    plan->workspace_bytes = plan->zeroed_bytes = plan->map_count = plan->step_count = 0;
}

rfi_step *rfi_add_step(rfi_gpu_plan *plan, rfi_variant variant, int64_t blocks, int32_t threads,
                       const void *settings, size_t settings_bytes) {
    rfi_step *step = &plan->steps[plan->step_count++];
    *step = (rfi_step){.variant = variant, .blocks = blocks, .threads = threads};
    memcpy(step->settings, settings, settings_bytes);
    return step;
}

bool rfi_can_map(const rfi_tensor_map *map) {
    return (uintptr_t)map->first % 16 == 0 &&
           rfi_can_map_dimension(map->extents[0], 2, map->strides[0]) &&
           rfi_can_map_dimension(map->extents[1], map->strides[0], map->strides[1]) &&
           rfi_can_map_dimension(map->extents[2], 16, 16 * map->extents[2]);
}

void rfi_add_map(rfi_gpu_plan *plan, rfi_tensor_map map, int32_t box_width, int32_t box_rows) {
    memcpy(map.box, (int32_t[]){box_width, box_rows, 1, 1}, sizeof map.box);
    plan->maps[plan->map_count++] = map;
}

int64_t rfi_add_workspace(rfi_gpu_plan *plan, int64_t bytes) {
    int64_t offset = plan->workspace_bytes;
    plan->workspace_bytes += rfi_round_up(bytes, WORKSPACE_ALIGNMENT);
    return offset;
}

int64_t rfi_add_zeroed_workspace(rfi_gpu_plan *plan, int64_t bytes) {
    int64_t offset = rfi_add_workspace(plan, bytes);
    plan->zeroed_bytes = plan->workspace_bytes;
    return offset;
}

int32_t rfi_fit_vector(int32_t vector, int32_t size, int64_t step, uint64_t offsets) {
    while (size && vector > 1 && (step != size || offsets % (uint64_t)rfi_min(vector * size, 16)))
        vector /= 2;
    return vector;
}

int64_t rfi_blocks_in_shared_memory(const rfi_gpu_facts *gpu, int64_t dynamic_bytes) {
    enum { SYSTEM_BYTES = 1024 }; /* that the GPU keeps for each block */
    return (gpu->shared_bytes + SYSTEM_BYTES) /
           (dynamic_bytes + RFI_STATIC_SHARED_BYTES + SYSTEM_BYTES);
}

/* A cluster cannot span two of the GPU's eight or so processing clusters, and about half a
 * cluster's worth of each goes unused. */
int64_t rfi_cluster_blocks(const rfi_gpu_facts *gpu, int64_t clusters) {
    enum { LOST_PER_BLOCK = 4 };
    return rfi_min((gpu->multiprocessors + LOST_PER_BLOCK) / (clusters + LOST_PER_BLOCK),
                   gpu->max_cluster);
}

rf_status rfi_check_cluster(const rfi_gpu_facts *gpu, int64_t blocks) {
    if (gpu->arch < 90)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy cluster needs sm_90 or later, got sm_%d",
                        gpu->arch);
    if (blocks > gpu->max_cluster)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy cluster needs at most %d blocks, got %" PRId64,
                        gpu->max_cluster, blocks);
    return RF_OK;
}

/* The guess is a rank that `reached` of the groups reach. */
double rfi_most_survivors(int64_t k, int64_t stride, int64_t groups, double deviations) {
    double all = (double)groups, reached = all * (1 - exp(-(double)k / (double)stride / all));
    reached += RFI_GUESS_DEVIATIONS * sqrt(reached * (1 - reached / all)) + RFI_GUESS_EXTRA;
    reached += reached / RFI_GUESS_SLACK / 2 + 1;
    if (reached < all)
        reached += deviations * sqrt(reached * (1 - reached / all)) + RFI_GUESS_EXTRA;
    return reached < all ? -log(1 - reached / all) * all * (double)stride : INFINITY;
}
