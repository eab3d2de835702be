/* CUB's stable sorts of keys with their positions, behind a C interface. */
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>
#include <cub/device/device_segmented_sort.cuh>

#include "cub_call.cuh"

/* The keys are float32, and `length` counts them all. */
EXPORT int cub_sort_radix(Call *call) {
    return cub::DeviceRadixSort::SortPairs(call->temp, call->temp_bytes,
                                           static_cast<const float *>(call->keys),
                                           static_cast<float *>(call->values), call->ids,
                                           call->indices, call->length, 0, 32, call->stream);
}

EXPORT int cub_sort_segmented_radix(Call *call) {
    return cub::DeviceSegmentedRadixSort::SortPairs(
        call->temp, call->temp_bytes, static_cast<const float *>(call->keys),
        static_cast<float *>(call->values), call->ids, call->indices, call->length, call->rows,
        call->begins, call->ends, 0, 32, call->stream);
}

/* This one waits for the GPU, to learn how many segments there are of each size. */
EXPORT int cub_sort_segmented(Call *call) {
    return cub::DeviceSegmentedSort::StableSortPairs(
        call->temp, call->temp_bytes, static_cast<const float *>(call->keys),
        static_cast<float *>(call->values), call->ids, call->indices, call->length, call->rows,
        call->begins, call->ends, call->stream);
}
