/* CUB's three ways to find the largest keys of each row and their positions, behind a C interface.
 * None of them waits, so each can be captured. */
#include <cub/device/device_batched_topk.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>
#include <cub/device/device_topk.cuh>
#include <cuda/cmath>
#include <cuda/iterator>
#include <cuda/stream>
#include <cuda_bf16.h>

#include "cub_call.cuh"

namespace {

namespace execution = cuda::execution;

template <typename Function> auto tabulate(Function function) {
    return cuda::make_transform_iterator(cuda::counting_iterator<int>(0), function);
}

/* The segments of a batched call: equal parts of each row, of which the last may be shorter. */
struct Parts {
    cuda::fast_mod_div<int> per_row;
    int row_length;
    int part_length;

    __host__ __device__ int column(int segment) const {
        return segment % per_row * part_length;
    }
    __host__ __device__ int64_t offset(int segment) const {
        return int64_t{segment / per_row} * row_length + column(segment);
    }
};

struct PartLength {
    Parts parts;
    __host__ __device__ int operator()(int segment) const {
        int rest = parts.row_length - parts.column(segment);
        return rest < parts.part_length ? rest : parts.part_length;
    }
};

template <typename Key> struct PartKeys {
    Parts parts;
    const Key *keys;
    __host__ __device__ const Key *operator()(int segment) const {
        return keys + parts.offset(segment);
    }
};

struct IdAtColumn {
    const int *row_ids;
    __host__ __device__ int operator()(int column) const {
        return row_ids ? row_ids[column] : column;
    }
};

struct PartIds {
    Parts parts;
    const int *ids;
    __host__ __device__ auto operator()(int segment) const {
        int column = parts.column(segment);
        const int *row_ids = ids ? ids + (parts.offset(segment) - column) : nullptr;
        return cuda::make_transform_iterator(cuda::counting_iterator<int>(column),
                                             IdAtColumn{row_ids});
    }
};

template <typename Item> struct OutputRow {
    Item *items;
    int k;
    __host__ __device__ Item *operator()(int segment) const {
        return items + int64_t{segment} * k;
    }
};

template <typename Key, typename Lengths>
cudaError_t select_in_parts(Call &call, Parts parts, Lengths lengths) {
    auto guarantees =
        execution::require(execution::determinism::not_guaranteed,
                           execution::tie_break::unspecified, execution::output_ordering::unsorted);
    return cub::DeviceBatchedTopK::MaxPairs(
        call.temp, call.temp_bytes,
        tabulate(PartKeys<Key>{parts, static_cast<const Key *>(call.keys)}),
        tabulate(OutputRow<Key>{static_cast<Key *>(call.values), call.k}),
        tabulate(PartIds{parts, call.ids}), tabulate(OutputRow<int>{call.indices, call.k}), lengths,
        call.k, call.rows * call.parts,
        cuda::std::execution::env{cuda::stream_ref{call.stream}, guarantees});
}

template <int Limit> auto lengths_up_to(Parts parts) {
    return cuda::args::deferred_sequence{tabulate(PartLength{parts}),
                                         cuda::args::bounds<1, Limit>()};
}

/* CUB picks its kernel from what it knows of the lengths at compile time, so it is told the exact
 * length of the benchmark's short rows and of full parts, and otherwise a tight bound. */
template <typename Key> cudaError_t batched_topk(Call &call) {
    int length = cuda::ceil_div(call.length, call.parts);
    bool equal = call.length % call.parts == 0;
    Parts parts{cuda::fast_mod_div<int>(call.parts), call.length, length};
    if (equal && length == 128)
        return select_in_parts<Key>(call, parts, cuda::args::constant<128>{});
    if (equal && length == 256)
        return select_in_parts<Key>(call, parts, cuda::args::constant<256>{});
    if (equal && length == 8192)
        return select_in_parts<Key>(call, parts, cuda::args::constant<8192>{});
    if (length <= 1024)
        return select_in_parts<Key>(call, parts, lengths_up_to<1024>(parts));
    if (length <= 4096)
        return select_in_parts<Key>(call, parts, lengths_up_to<4096>(parts));
    if (length <= 8192)
        return select_in_parts<Key>(call, parts, lengths_up_to<8192>(parts));
    return cudaErrorInvalidValue;
}

template <typename Key> cudaError_t topk_per_row(Call &call) {
    auto guarantees = execution::require(execution::determinism::not_guaranteed,
                                         execution::output_ordering::unsorted);
    for (int64_t row = 0; row < call.rows; ++row) {
        cudaError_t error = cub::DeviceTopK::MaxPairs(
            call.temp, call.temp_bytes, static_cast<const Key *>(call.keys) + row * call.length,
            static_cast<Key *>(call.values) + row * call.k, cuda::counting_iterator<int>(0),
            call.indices + row * call.k, call.length, call.k,
            cuda::std::execution::env{cuda::stream_ref{call.stream}, guarantees});
        if (error != cudaSuccess)
            return error;
    }
    return cudaSuccess;
}

/* Sorts `rows` segments of `length` keys in all. DeviceSegmentedSort would wait for the device. */
template <typename Key> cudaError_t segmented_sort(Call &call) {
    return cub::DeviceSegmentedRadixSort::SortPairsDescending(
        call.temp, call.temp_bytes, static_cast<const Key *>(call.keys),
        static_cast<Key *>(call.values), call.ids, call.indices, call.length, call.rows,
        call.begins, call.ends, 0, 8 * sizeof(Key), call.stream);
}

} // namespace

EXPORT int cub_batched_topk(Call *call) {
    return call->bfloat16 ? batched_topk<__nv_bfloat16>(*call) : batched_topk<float>(*call);
}

EXPORT int cub_topk_per_row(Call *call) {
    return call->bfloat16 ? topk_per_row<__nv_bfloat16>(*call) : topk_per_row<float>(*call);
}

EXPORT int cub_segmented_sort(Call *call) {
    return call->bfloat16 ? segmented_sort<__nv_bfloat16>(*call) : segmented_sort<float>(*call);
}

/* Describes an error and forgets it, so that CUB does not report it again for the next call. */
EXPORT const char *cub_take_error(int error) {
    cudaGetLastError();
    return cudaGetErrorString(static_cast<cudaError_t>(error));
}

EXPORT int cub_version(void) {
    return CUB_VERSION;
}
