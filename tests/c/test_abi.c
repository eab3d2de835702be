/* Checks the DLPack, driver and NVRTC declarations made here against their makers' headers. */
#include "../../python/native/exchange.h"
#include "check.h"
#include "core/tensor.h"
#include "cuda/context.h"
#include "cuda/nvrtc.h"

#if __has_include(<ATen/dlpack.h>) && __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <ATen/dlpack.h>
#include <cuda.h>
#include <nvrtc.h>

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours)
#define SAME_PLACE(ours, member, theirs, their_member)                                             \
    _Static_assert(offsetof(ours, member) == offsetof(theirs, their_member), #ours "." #member)
#define SAME_CONSTANT(name) _Static_assert((int)RFI_##name == (int)(name), #name)

SAME_SIZE(rf_tensor, DLTensor);
SAME_PLACE(rf_tensor, device.type, DLTensor, device.device_type);
SAME_PLACE(rf_tensor, device.id, DLTensor, device.device_id);
SAME_PLACE(rf_tensor, ndim, DLTensor, ndim);
SAME_PLACE(rf_tensor, dtype.code, DLTensor, dtype.code);
SAME_PLACE(rf_tensor, dtype.bits, DLTensor, dtype.bits);
SAME_PLACE(rf_tensor, dtype.lanes, DLTensor, dtype.lanes);
SAME_PLACE(rf_tensor, shape, DLTensor, shape);
SAME_PLACE(rf_tensor, strides, DLTensor, strides);
SAME_PLACE(rf_tensor, byte_offset, DLTensor, byte_offset);
SAME_PLACE(exchange_api, view_of, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME_PLACE(exchange_api, current_stream, DLPackExchangeAPI, current_work_stream);

SAME_SIZE(rfi_cu_launch_attribute, CUlaunchAttribute);
SAME_PLACE(rfi_cu_launch_attribute, value, CUlaunchAttribute, value);
SAME_SIZE(rfi_cu_launch_config, CUlaunchConfig);
SAME_PLACE(rfi_cu_launch_config, block, CUlaunchConfig, blockDimX);
SAME_PLACE(rfi_cu_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(rfi_cu_launch_config, stream, CUlaunchConfig, hStream);
SAME_PLACE(rfi_cu_launch_config, attributes, CUlaunchConfig, attrs);
SAME_PLACE(rfi_cu_launch_config, attribute_count, CUlaunchConfig, numAttrs);
SAME_SIZE(rfi_cu_resource, CUdevResource);
SAME_PLACE(rfi_cu_resource, multiprocessors, CUdevResource, sm.smCount);
SAME_SIZE(rfi_cu_pool_properties, CUmemPoolProps);
SAME_PLACE(rfi_cu_pool_properties, location_type, CUmemPoolProps, location.type);
SAME_PLACE(rfi_cu_pool_properties, device, CUmemPoolProps, location.id);

_Static_assert((int)RFI_CU_ERROR_OUT_OF_MEMORY == (int)CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
SAME_CONSTANT(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_CONSTANT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_CONSTANT(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_CONSTANT(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME_CONSTANT(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
SAME_CONSTANT(CU_DEV_RESOURCE_TYPE_SM);
SAME_CONSTANT(CU_MEMHOSTALLOC_PORTABLE);
SAME_CONSTANT(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
SAME_CONSTANT(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_CONSTANT(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
SAME_CONSTANT(CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
SAME_CONSTANT(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
SAME_CONSTANT(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
SAME_CONSTANT(CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_CONSTANT(CU_MEMHOSTALLOC_DEVICEMAP);
SAME_CONSTANT(CU_MEM_ALLOCATION_TYPE_PINNED);
SAME_CONSTANT(CU_MEM_LOCATION_TYPE_DEVICE);
SAME_CONSTANT(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME_CONSTANT(CU_GET_PROC_ADDRESS_LEGACY_STREAM);
SAME_CONSTANT(CU_TENSOR_MAP_DATA_TYPE_UINT16);
SAME_CONSTANT(CU_TENSOR_MAP_SWIZZLE_32B);
SAME_CONSTANT(CU_TENSOR_MAP_SWIZZLE_64B);
SAME_CONSTANT(CU_TENSOR_MAP_SWIZZLE_128B);
SAME_CONSTANT(CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
SAME_SIZE(rfi_encoded_tensor_map, CUtensorMap);

/* Fails to compile if a function is not in the headers. */
#define IS_DECLARED(name, parameters) typedef __typeof__(name) name##_type;
RFI_DRIVER_FUNCTIONS(IS_DECLARED)
RFI_GREEN_FUNCTIONS(IS_DECLARED)
RFI_NVRTC_FUNCTIONS(IS_DECLARED)

static void check_type(rf_dtype dtype, const char *name, DLDataTypeCode code) {
    CHECK(dtype.code == code && strcmp(rf_dtype_name(dtype), name) == 0);
}

static int device_type_for(DLDeviceType type) {
    return rfi_device_of(&(rf_tensor){.device = {(int32_t)type, 0}}).type;
}

int main(void) {
    CHECK((uintptr_t)CU_STREAM_PER_THREAD == RFI_CU_STREAM_PER_THREAD);
    check_type(RF_BOOL, "bool", kDLBool);
    check_type(RF_INT16, "int16", kDLInt);
    check_type(RF_UINT64, "uint64", kDLUInt);
    check_type(RF_FLOAT16, "float16", kDLFloat);
    check_type(RF_BFLOAT16, "bfloat16", kDLBfloat);
    check_type(RF_FLOAT8_E4M3FN, "float8_e4m3fn", kDLFloat8_e4m3fn);
    check_type(RF_FLOAT8_E5M2, "float8_e5m2", kDLFloat8_e5m2);
    CHECK(device_type_for(kDLCPU) == RF_CPU && device_type_for(kDLCUDAHost) == RF_CPU);
    CHECK(device_type_for(kDLCUDA) == RF_CUDA && device_type_for(kDLCUDAManaged) == RF_CUDA);
    return 0;
}
#else
int main(void) {
    printf("needs the headers of PyTorch, the CUDA driver and NVRTC\n");
    return SKIPPED;
}
#endif
