/* rf_copy between strided views on one GPU: a thread per element. Row-major copies go
 * to the driver. */
#include "cuda/device/kernel.h"
#include "ops/memory/params.h"

KERNEL(256, 1)
strided_copy(PARAMETER copy_problem problem, int32_t, PARAMETER rfi_context) {
    wait_for_previous_kernel();
    let_next_kernel_start();
    int64_t element = block_number() * blockDim.x + threadIdx.x;
    int64_t row = element / problem.row_length, column = element - row * problem.row_length;
    if (row >= problem.rows.count)
        return;
    const char *from =
        rfi_row_address(&problem.rows, &problem.source, row) + column * problem.source.step;
    char *to = rfi_row_address(&problem.rows, &problem.destination, row) +
               column * problem.destination.step;
    int32_t size = problem.source.size, word = min(size, 8);
    RFI_ROLLED
    for (int32_t done = 0; done < size; done += word)
        rfi_store_bits(word, to + done, rfi_load_bits(word, from + done));
}
