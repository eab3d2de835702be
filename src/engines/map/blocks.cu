/* A copy of one block for each pair of addresses. */
#include "engines/map/map.cuh"

#include "constants.h"

KERNEL(MAP_THREADS, 1)
map_blocks(PARAMETER blocks_problem problem, PARAMETER map_settings settings,
           PARAMETER rfi_context context) {
    const map_form form = copy_form(SPEC_A, SPEC_VECTOR);
    map_share share = find_share(form, &problem.map, &settings);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (!share.left)
        return;
    rfi_fault fault = {};
    map_item item = find_block(&problem, share.item, &fault);
    bool aligned = (item.a | item.out) % (SPEC_VECTOR * rfi_size_of(SPEC_A)) == 0;
    map_item_share(form, &problem.map, &context, share, item, fault, aligned);
}
