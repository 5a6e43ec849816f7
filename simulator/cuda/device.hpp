// The simulated GPUs, and what all CUDA entry points share.
#pragma once

#include "runtime/scheduler.hpp"

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <map>
#include <set>

namespace sim {

// An H100's limits.
constexpr std::array<unsigned, 3> largest_grid{0x7fffffff, 65535, 65535};
constexpr std::array<unsigned, 3> largest_block{1024, 1024, 64};
constexpr std::size_t shared_memory_per_block = std::size_t{48} << 10U;
constexpr std::size_t most_shared_memory_per_block = std::size_t{227} << 10U;  // for one that asks

/// The bytes that one device has.
std::size_t device_capacity();

/// Thrown inside the simulator, and returned as a code at its edge.
struct cuda_failure {
  cudaError_t code;
};

inline void require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  if (!condition) throw cuda_failure{otherwise};
}

/// What the runtime keeps for each host thread.
struct cuda_thread {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  bool in_host_function = false;
};

cuda_thread& this_cuda_thread();

/// The calling thread's device. Throws where CUDA cannot be used: with no visible device, in a host
/// function, and in the child of a process that had used it.
int current_device();

int device_count();
void require_device(int device);

/// Which of the machine's GPUs a device is, whatever CUDA_VISIBLE_DEVICES says.
int physical_gpu(int device);

/// The devices on which this process has a context. A real one takes hundreds of megabytes.
std::set<int>& contexts();

/// What the program has set for a device's context. cudaDeviceReset restores it.
struct context_settings {
  unsigned flags = 0;
  cudaFuncCache cache = cudaFuncCachePreferNone;
  std::set<int> peers;  // whose memory its kernels may use
  std::map<cudaLimit, std::size_t> limits{{cudaLimitStackSize, 1024},
                                          {cudaLimitPrintfFifoSize, std::size_t{1} << 20U},
                                          {cudaLimitMallocHeapSize, std::size_t{8} << 20U},
                                          {cudaLimitDevRuntimePendingLaunchCount, 2048},
                                          {cudaLimitMaxL2FetchGranularity, 64},
                                          {cudaLimitPersistingL2CacheSize, 0}};
};

context_settings& settings_of(int device);

/// Runs the body of an entry point under the lock, with a context on the thread's device.
cudaError_t cuda_call(const std::function<void()>& body);

/// The same for the few that need no context.
cudaError_t cuda_query(const std::function<void()>& body);

/// As `cuda_call`, but false gives cudaErrorNotReady, which is not kept as the last error.
cudaError_t cuda_poll(const std::function<bool()>& is_ready);

}  // namespace sim
