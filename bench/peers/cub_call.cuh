/* The C interface of the CUB peers.
 *
 * Each entry point follows CUB's convention: with `temp` null it only sets `temp_bytes`. Otherwise
 * it enqueues on `stream`. It returns a cudaError_t. */
#pragma once

#include <cuda_runtime.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

struct Call {
    void *temp;
    size_t temp_bytes;
    cudaStream_t stream;
    const void *keys;
    const int *ids; /* what each key carries; null in a top-k means its position in the row */
    void *values;
    int *indices;
    const int *begins; /* the sort's segments */
    const int *ends;
    int bfloat16; /* otherwise float32 */
    int rows;
    int length;
    int k;
    int parts; /* the batched top-k cuts each row into this many segments */
};
