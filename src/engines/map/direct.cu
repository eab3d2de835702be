/* This kernel maps one array: it does element-wise arithmetic, or a strided copy. */
#include "engines/map/map.cuh"

#include "constants.h"

KERNEL(MAP_THREADS, 1)
map(PARAMETER map_problem problem, PARAMETER map_settings settings, PARAMETER rfi_context) {
    const map_form form = {
        {SPEC_OP, SPEC_A, SPEC_B, SPEC_WORK, SPEC_OUT}, SPEC_B_VARIES != 0, SPEC_VECTOR};
    thread_packs own = find_thread_packs(form, &problem, &settings);
    hurry_next_kernel();
    wait_for_previous_kernel();
    let_next_kernel_start();
    map_thread_packs(form, &problem, &own, true, true);
}
