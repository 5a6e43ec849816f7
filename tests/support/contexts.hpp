#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cuda_runtime_api.h>

#include <vector>

namespace test {

/// The devices on which this process has a context, as the driver tells.
inline std::vector<int> devices_with_context() {
  void* found = nullptr;
  const char* name = "cuDevicePrimaryCtxGetState";
#if CUDART_VERSION >= 12050
  REQUIRE(cudaGetDriverEntryPointByVersion(name, &found, 12000, 0) == cudaSuccess);
#else
  REQUIRE(cudaGetDriverEntryPoint(name, &found, 0) == cudaSuccess);
#endif
  int count = 0;
  REQUIRE(cudaGetDeviceCount(&count) == cudaSuccess);
  std::vector<int> devices;
  for (int device = 0; device < count; ++device) {
    unsigned flags = 0;
    int is_active = 0;
    REQUIRE(reinterpret_cast<int (*)(int, unsigned*, int*)>(found)(device, &flags, &is_active) ==
            0);
    if (is_active != 0) devices.push_back(device);
  }
  return devices;
}

}  // namespace test
