#pragma once

// Two questions that only CUDA's driver answers. The runtime finds its functions, so a program need
// not link it.

#include <spancl/core/detail/macros.hpp>

#include <cuda_runtime_api.h>

#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

/// Null if the driver lacks it. Such a function returns 0 for success.
template <class... Arguments>
auto driver_function(const char* name) noexcept {
  void* found = nullptr;
#if CUDART_VERSION >= 12050
  static_cast<void>(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault));
#else
  static_cast<void>(cudaGetDriverEntryPoint(name, &found, cudaEnableDefault));
#endif
  return reinterpret_cast<int (*)(Arguments...)>(found);
}

/// Whether this process has a context on `device`.
inline bool has_context(int device) noexcept {
  static const auto ask = driver_function<int, unsigned*, int*>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int is_active = 0;
  return ask == nullptr || ask(device, &flags, &is_active) != 0 || is_active != 0;
}

/// Whether the memory comes from `cudaMallocAsync`.
inline bool is_stream_ordered(const void* address) noexcept {
  static const auto ask = driver_function<void*, int, unsigned long long>("cuPointerGetAttribute");
  constexpr int pool_handle = 17;  // CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
  void* pool = nullptr;
  return ask != nullptr &&
         ask(static_cast<void*>(&pool), pool_handle, reinterpret_cast<std::uintptr_t>(address)) ==
             0 &&
         pool != nullptr;
}

}  // namespace SPANCL_NAMESPACE::detail
