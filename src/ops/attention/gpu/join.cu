/* This kernel joins the parts of the sequences that split-KV divided. A warp takes one run of the
 * features of one row. */
#include "cuda/device/block.cuh"
#include "ops/attention/gpu/join.cuh"
#include "ops/attention/gpu/tile_scheduler.cuh"

#include "constants.h"

KERNEL(JOIN_THREADS, 1)
attention_join(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
               PARAMETER rfi_context context) {
    const join_spec spec = {
        {SPEC_WORK, SPEC_WORK, SPEC_OUT, SPEC_WORK}, SPEC_VECTOR, JOIN_BATCH, WARP_SIZE, true};
    const int32_t size = rfi_size_of(SPEC_WORK);
    attention_call call = {&problem, &settings, &context};
    int64_t number = block_number() * warp_count() + warp_index();
    int32_t run = (int32_t)divmod(&number, rfi_divide_up(problem.dim, WARP_SIZE * SPEC_VECTOR));
    int32_t head = (int32_t)divmod(&number, problem.kv_heads * problem.group);
    int32_t query = (int32_t)divmod(&number, settings.most_queries);
    sequence owner = uniform_sequence(&problem, (int32_t)number);
    prefetch_parameter(&problem, sizeof problem);
    prefetch_parameter(&settings, sizeof settings);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (problem.q_offsets.size)
        owner = read_sequence(call, (int32_t)number);
    if (number >= count_sequences(&problem) || query >= owner.queries)
        return;
    slot_entry entry = *entry_of(call, &owner);
    if (entry.parts == 1)
        return;
    slot_row first = row_in_slot(call, SPEC_WORK, entry.first, query, head);
    int64_t slot_bytes = rows_in_slot(&problem, &settings) * size;
    row_parts parts = {{first.out, size, size},
                       slot_bytes * problem.dim,
                       {first.lse, 2 * slot_bytes, size},
                       entry.parts};
    join_row(spec, parts, problem.dim, run, query_head(&problem.out, 0, &owner, query, head),
             problem.lse.data ? query_head(&problem.lse, 0, &owner, query, head).first : NULL);
}
