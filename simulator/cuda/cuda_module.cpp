// Entry points that register a program's device code, and describe its kernels and variables.
#include "cuda/device.hpp"
#include "cuda/modules.hpp"

namespace sim {
namespace {

// Only ptxas knows. With this many, a block of any size fits.
constexpr int registers_per_thread = 32;

}  // namespace

extern "C" {

// These run before main, and also where there is no device. A binary's handle is its address.

void** __cudaRegisterFatBinary(void* fat_binary) {
  const state_lock lock;
  register_binary(fat_binary);
  return static_cast<void**>(fat_binary);
}

void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}

void __cudaUnregisterFatBinary(void** handle) {
  const state_lock lock;
  unregister_binary(handle);
}

void __cudaRegisterFunction(void** handle, const char* on_host, char* /*on_device*/,
                            const char* name, int /*threads*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_shape*/, dim3* /*grid_shape*/, int* /*warp_size*/) {
  const state_lock lock;
  register_name(handle, on_host, name);
}

void __cudaRegisterVar(void** handle, char* on_host, char* /*on_device*/, const char* name,
                       int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                       int /*is_global*/) {
  const state_lock lock;
  register_name(handle, on_host, name);
}

void __cudaRegisterManagedVar(void** handle, void** on_host, char* /*on_device*/, const char* name,
                              int /*is_extern*/, std::size_t /*size*/, int /*is_constant*/,
                              int /*is_global*/) {
  const state_lock lock;
  register_managed(handle, on_host, name);
}

char __cudaInitModule(void** handle) {
  return cuda_call([&] { place_managed_variables(handle); }) == cudaSuccess ? 1 : 0;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return cuda_call([&] {
    require(attributes != nullptr);
    const auto kernel = find_kernel(function);
    *attributes = {};
    attributes->sharedSizeBytes = kernel->static_shared;
    attributes->localSizeBytes = kernel->local_bytes;
    attributes->maxThreadsPerBlock = static_cast<int>(kernel->most_threads);
    attributes->numRegs = registers_per_thread;
    attributes->ptxVersion = kernel->architecture;  // CUB's host code must agree with its kernels
    attributes->binaryVersion = 90;
    attributes->maxDynamicSharedSizeBytes = static_cast<int>(kernel->most_dynamic_shared);
    attributes->preferredShmemCarveout = cudaSharedmemCarveoutDefault;
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute which, int value) {
  return cuda_call([&] {
    const auto kernel = find_kernel(function);
    if (which != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    const auto size = static_cast<std::size_t>(value);
    require(size <= most_shared_memory_per_block - kernel->static_shared);
    kernel->most_dynamic_shared = size;
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* function, cudaFuncCache /*preference*/) {
  return cuda_call([&] { find_kernel(function); });
}

// Blocks run one at a time, and a kernel that relies on this figure must be told so.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, std::size_t dynamic_shared) {
  return cuda_call([&] {
    require(blocks != nullptr && threads > 0);
    const auto kernel = find_kernel(function);
    const bool fits = static_cast<unsigned>(threads) <= kernel->most_threads &&
                      dynamic_shared <= kernel->most_dynamic_shared;
    *blocks = fits ? 1 : 0;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads,
                                                                   std::size_t dynamic_shared,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, dynamic_shared);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* symbol) {
  return cuda_call([&] {
    require(address != nullptr);
    *address = find_variable(symbol).address;
  });
}

cudaError_t cudaGetSymbolSize(std::size_t* size, const void* symbol) {
  return cuda_call([&] {
    require(size != nullptr);
    *size = find_variable(symbol).size;
  });
}

}  // extern "C"
}  // namespace sim
