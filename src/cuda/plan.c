#include "cuda/plan.h"

#include <inttypes.h>

enum { WORKSPACE_ALIGNMENT = 128 };

static void start_part(rfi_gpu_plan *plan, const void *problem) {
    plan->part = plan->part_count++;
    rfi_plan_part *part = &plan->parts[plan->part];
    part->problem = problem;
    part->workspace_base = plan->workspace_bytes;
    part->map_count = 0;
}

static rf_status check_size(const rfi_gpu_plan *plan) {
    if (!plan->is_too_large)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE,
                    "the call must fit a plan of %d steps in %d parts, with %d bytes of settings "
                    "each, got more",
                    RFI_MAX_STEPS, RFI_MAX_PARTS, RFI_MAX_SETTINGS_BYTES);
}

/* The plan's arrays are not cleared: they are many kilobytes, and this runs on every call. */
rf_status rfi_make_plan(rfi_gpu_plan *plan, rfi_planner *planner, const void *problem,
                        const rfi_gpu_facts *gpu, const char *strategy, char *workspace) {
    memset(plan, 0, offsetof(rfi_gpu_plan, zeroed));
    plan->strategy = "none";
    plan->workspace = workspace;
    start_part(plan, problem);
    RFI_TRY(planner(problem, gpu, strategy, plan));
    return check_size(plan);
}

rf_status rfi_add_subplan(rfi_gpu_plan *plan, rfi_planner *planner, const void *problem,
                          size_t problem_bytes, const rfi_gpu_facts *gpu, const char *strategy) {
    plan->is_too_large |= plan->part_count == RFI_MAX_PARTS ||
                          problem_bytes > sizeof plan->problems - plan->problem_bytes;
    RFI_TRY(check_size(plan));
    const void *copy = memcpy(plan->problems + plan->problem_bytes, problem, problem_bytes);
    plan->problem_bytes += (size_t)rfi_round_up((int64_t)problem_bytes, 16);
    int32_t parent = plan->part;
    start_part(plan, copy);
    rf_status status = planner(copy, gpu, strategy, plan);
    plan->part = parent;
    return status;
}

/* A step that does not fit takes the last one's place, so that its planner can go on. */
rfi_step *rfi_add_step(rfi_gpu_plan *plan, rfi_variant variant, int64_t blocks, int32_t threads,
                       const void *settings, size_t settings_bytes) {
    plan->is_too_large |=
        plan->step_count == RFI_MAX_STEPS || settings_bytes > RFI_MAX_SETTINGS_BYTES;
    plan->step_count += plan->step_count < RFI_MAX_STEPS;
    rfi_step *step = &plan->steps[plan->step_count - 1];
    *step =
        (rfi_step){.variant = variant, .part = plan->part, .blocks = blocks, .threads = threads};
    if (!plan->is_too_large)
        memcpy(step->settings, settings, settings_bytes);
    return step;
}

bool rfi_tma_can_map(const rfi_tensor_map *map) {
    return (uintptr_t)map->first % 16 == 0 &&
           rfi_tma_can_map_dimension(map->extents[0], 2, map->strides[0]) &&
           rfi_tma_can_map_dimension(map->extents[1], map->strides[0], map->strides[1]) &&
           rfi_tma_can_map_dimension(map->extents[2], 16, 16 * map->extents[2]);
}

void rfi_set_tensor_map(rfi_gpu_plan *plan, int32_t index, rfi_tensor_map map, int32_t box_width,
                        int32_t box_rows) {
    rfi_plan_part *part = &plan->parts[plan->part];
    memcpy(map.box,
           (uint32_t[]){box_width, box_rows, rfi_max(map.box[2], 1), rfi_max(map.box[3], 1)},
           sizeof map.box);
    part->maps[index] = map;
    part->map_count = (int32_t)rfi_max(part->map_count, index + 1);
}

int64_t rfi_own_workspace_bytes(const rfi_gpu_plan *plan) {
    return plan->workspace_bytes - plan->parts[plan->part].workspace_base;
}

int64_t rfi_add_workspace(rfi_gpu_plan *plan, int64_t bytes) {
    int64_t offset = rfi_own_workspace_bytes(plan);
    plan->workspace_bytes += rfi_round_up(bytes, WORKSPACE_ALIGNMENT);
    return offset;
}

/* Neighbouring ranges are joined, since each costs a memset on the stream. */
int64_t rfi_add_zeroed_workspace(rfi_gpu_plan *plan, int64_t bytes) {
    int64_t start = plan->workspace_bytes, offset = rfi_add_workspace(plan, bytes);
    rfi_byte_range *next = &plan->zeroed[plan->zeroed_count];
    if (plan->zeroed_count > 0 && next[-1].offset + next[-1].bytes == start)
        next[-1].bytes += plan->workspace_bytes - start;
    else if (plan->zeroed_count < RFI_MAX_ZEROED)
        plan->zeroed[plan->zeroed_count++] = (rfi_byte_range){start, plan->workspace_bytes - start};
    else
        plan->is_too_large = true;
    return offset;
}

/* Until the workspace is known, any aligned address serves that is not NULL, which means absent. */
char *rfi_add_operand(rfi_gpu_plan *plan, int64_t bytes) {
    uintptr_t base = plan->workspace ? (uintptr_t)plan->workspace : WORKSPACE_ALIGNMENT;
    uintptr_t address = base + (uintptr_t)plan->workspace_bytes;
    rfi_add_workspace(plan, bytes);
    plan->has_operands = true;
    return (char *)address; /* NOLINT(performance-no-int-to-ptr) */
}

int32_t rfi_fit_vector(int32_t vector, int32_t size, int64_t step, uint64_t offsets) {
    while (size && vector > 1 && (step != size || offsets % (uint64_t)rfi_min(vector * size, 16)))
        vector /= 2;
    return vector;
}

int64_t rfi_blocks_in_shared_memory(const rfi_gpu_facts *gpu, int64_t dynamic_bytes) {
    return (gpu->shared_bytes + RFI_SYSTEM_SHARED_BYTES) /
           (dynamic_bytes + RFI_STATIC_SHARED_BYTES + RFI_SYSTEM_SHARED_BYTES);
}

/* A thread block cluster cannot span two of the GPU's eight or so graphics processing clusters
 * (GPCs), and about half a cluster's worth of each GPC goes unused. Some cards have only seven
 * full GPCs, so more clusters than that must fit two to a GPC. */
int64_t rfi_cluster_blocks(const rfi_gpu_facts *gpu, int64_t clusters) {
    enum { LOST_PER_BLOCK = 4, SURE_GPCS = 7, SURE_HALF_GPC = 8 };
    int64_t most =
        clusters > SURE_GPCS ? rfi_min(SURE_HALF_GPC, gpu->max_cluster) : gpu->max_cluster;
    return rfi_min((gpu->multiprocessors + LOST_PER_BLOCK) / (clusters + LOST_PER_BLOCK), most);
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
