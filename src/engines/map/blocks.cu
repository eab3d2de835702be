/* This kernel copies one block for each pair of addresses. */
#include "engines/map/map.cuh"

#include "constants.h"

KERNEL(MAP_THREADS, 1)
map_blocks(PARAMETER blocks_problem problem, PARAMETER map_settings settings,
           PARAMETER rfi_context context) {
    const map_form form = copy_form(SPEC_A, SPEC_VECTOR);
    thread_packs own = find_thread_packs(form, &problem.map, &settings);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (!own.left)
        return;
    rfi_fault fault = {};
    map_item item = find_block(&problem, own.item, &fault);
    bool aligned = (item.a | item.out) % (SPEC_VECTOR * rfi_size_of(SPEC_A)) == 0;
    map_packs_of_item(form, &problem.map, &context, own, item, fault, aligned);
}
