// The two questions to the driver that the runtime has no function for.
#include "cuda/device.hpp"
#include "cuda/memory.hpp"
#include "runtime/process.hpp"

#include <cuda.h>

namespace sim {
namespace {

CUresult primary_context_state(CUdevice device, unsigned* flags, int* is_active) {
  const state_lock lock;
  if (device < 0 || device >= device_count()) return CUDA_ERROR_INVALID_DEVICE;
  *flags = settings_of(device).flags;
  *is_active = contexts().contains(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult pointer_attribute(void* value, CUpointer_attribute which, CUdeviceptr address) {
  if (which != CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) {
    die("cuPointerGetAttribute is not simulated for attribute " + std::to_string(which));
  }
  const state_lock lock;
  const allocation* block = find_allocation(reinterpret_cast<const void*>(address));
  if (block == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<void**>(value) =
      block->from == origin::stream_ordered ? block->pool->handle : nullptr;
  return CUDA_SUCCESS;
}

void* driver_function(const std::string& name) {
  if (name == "cuDevicePrimaryCtxGetState") return reinterpret_cast<void*>(primary_context_state);
  if (name == "cuPointerGetAttribute") return reinterpret_cast<void*>(pointer_attribute);
  die("the driver's " + name + " is not simulated");
}

cudaError_t find_entry_point(const char* name, void** function,
                             cudaDriverEntryPointQueryResult* status) {
  return cuda_query([&] {
    require(name != nullptr && function != nullptr);
    *function = driver_function(name);
    if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  });
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long /*flags*/,
                                    cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(name, function, status);
}

cudaError_t cudaGetDriverEntryPoint_ptsz(const char* name, void** function,
                                         unsigned long long /*flags*/,
                                         cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(name, function, status);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(name, function, status);
}

cudaError_t cudaGetDriverEntryPointByVersion_ptsz(const char* name, void** function,
                                                  unsigned /*version*/,
                                                  unsigned long long /*flags*/,
                                                  cudaDriverEntryPointQueryResult* status) {
  return find_entry_point(name, function, status);
}

}  // extern "C"
}  // namespace sim
