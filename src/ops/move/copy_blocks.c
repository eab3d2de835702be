/* rf_copy_blocks checks its arguments, and states them as a map for each launch. */
#include <inttypes.h>

#include "core/overlap.h"
#include "engines/map/map.h"
#include "ops/move/move.h"
#include "rowfold/move.h"

static const rf_field fields[] = {
    {RFI_FIELD(rf_copy_blocks_args, sources, VIEWS)},
    {RFI_FIELD(rf_copy_blocks_args, destinations, VIEWS), .written = true},
};

RFI_DEFINE_OPERATION(copy_blocks, fields);

static rf_status check_addresses(const rf_views *views, int32_t rule) {
    for (int64_t i = 0; !views->on_device && i < views->count; i++) {
        uintptr_t address = (uintptr_t)views->addresses[i];
        if (!is_usable_address(address, rfi_element_size(views->like)))
            return rfi_refuse_fault(&map_faults, (rfi_fault){rule, i, (int64_t)address}, "");
    }
    return RF_OK;
}

static rf_status match_blocks(const rfi_call *call, const rf_views *sources,
                              const rf_views *destinations) {
    const rf_tensor *like = sources->like;
    RFI_TRY(rfi_check_like("destinations", destinations->like, "sources", like));
    RFI_TRY(rfi_check_shape("destinations", destinations->like, like->ndim, like->shape));
    int64_t bytes = rfi_element_count(like) * rfi_element_size(like);
    if (bytes > INT64_MAX / sources->count)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "destinations must hold under 2^63 bytes in all, got %" PRId64
                        " blocks of %" PRId64,
                        sources->count, bytes);
    if (call->exec->plan || bytes == 0)
        return RF_OK;
    RFI_TRY(check_addresses(sources, MAP_FAULT_SOURCES));
    RFI_TRY(check_addresses(destinations, MAP_FAULT_DESTINATION_BLOCKS));
    return rfi_check_lists_apart(call);
}

/* The operands need some aligned address to count from. */
static _Alignas(16) char origin[16];

static rf_status copy_some(const rfi_call *call, const rf_views *const *sides, int64_t first,
                           int64_t count, blocks_problem *problem) {
    problem->first = first;
    problem->map.items = count;
    for (int32_t side = 0; side < 2; side++) {
        char *const *table =
            sides[side]->addresses ? (char *const *)sides[side]->addresses + first : NULL;
        bool is_readable = sides[side]->on_device || call->device.type == RF_CPU;
        problem->tables[side] = is_readable ? table : NULL;
        problem->origins[side] = (uintptr_t)origin;
        if (!is_readable && table)
            memcpy(problem->addresses[side], table, (size_t)count * sizeof *table);
    }
    return rfi_run_map(call, &problem->map);
}

rf_status rf_copy_blocks(const rf_copy_blocks_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_copy_blocks_operation, args, exec));
    const rf_views *sources = &args->sources, *destinations = &args->destinations;
    if (destinations->count != sources->count)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "destinations must be as many as the %" PRId64 " sources, got %" PRId64,
                        sources->count, destinations->count);
    blocks_problem problem = {0};
    if (sources->count == 0)
        return rfi_run_map(&call, &problem.map);
    RFI_TRY(match_blocks(&call, sources, destinations));
    if (rfi_element_count(sources->like) == 0)
        return rfi_run_map(&call, &problem.map);

    problem.map = rfi_copy_map(sources->like, 0, destinations->like, 0);
    problem.map.route = MAP_BLOCKS;
    problem.map.a.data = problem.map.out.data = origin;
    bool at_once = call.device.type == RF_CPU || (sources->on_device && destinations->on_device);
    int64_t most = at_once ? sources->count : MAP_MOST_BLOCKS;
    for (int64_t first = 0; first < sources->count; first += most)
        RFI_TRY(copy_some(&call, (const rf_views *[]){sources, destinations}, first,
                          rfi_min(most, sources->count - first), &problem));
    if (call.exec->plan)
        call.exec->plan->launches *= (int32_t)rfi_divide_up(sources->count, most);
    return RF_OK;
}
