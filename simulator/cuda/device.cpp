#include "cuda/device.hpp"

#include "cuda/budget.hpp"
#include "cuda/memory.hpp"
#include "cuda/modules.hpp"
#include "cuda/stream.hpp"
#include "runtime/process.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace sim {
namespace {

struct machine {
  machine() {
    pthread_atfork(nullptr, nullptr, [] { immortal<machine>().forked = true; });
    const auto installed = static_cast<int>(setting("SPANCL_SIM_DEVICES", 8, 0, 1024));
    const auto list = variable("CUDA_VISIBLE_DEVICES");
    if (!list) {
      for (int gpu = 0; gpu < installed; ++gpu) visible.push_back(gpu);
      return;
    }
    // As in CUDA, the list ends at the first entry that names no GPU.
    for (const char* next = list->c_str();;) {
      char* end = nullptr;
      const long gpu = std::strtol(next, &end, 10);
      if (end == next || gpu < 0 || gpu >= installed) return;
      if (std::ranges::count(visible, gpu) > 0) {
        visible.clear();
        return;
      }
      visible.push_back(static_cast<int>(gpu));
      if (*end != ',') return;
      next = end + 1;
    }
  }

  std::vector<int> visible;
  std::set<int> contexts;
  std::map<int, context_settings> settings;
  bool forked = false;
};

cudaDeviceProp properties_of(int device) {
  require_device(device);
  cudaDeviceProp all{};
  (void)std::snprintf(&all.name[0], sizeof all.name, "Simulated GPU");
  all.pciBusID = physical_gpu(device) + 1;
  std::memcpy(&all.uuid, &all.pciBusID, sizeof all.pciBusID);
  all.totalGlobalMem = device_capacity();
  all.major = 9;
  all.multiProcessorCount = 1;
  all.warpSize = 32;
  all.maxThreadsPerBlock = largest_block[0];
  std::ranges::copy(largest_block, &all.maxThreadsDim[0]);
  std::ranges::copy(largest_grid, &all.maxGridSize[0]);
  all.maxBlocksPerMultiProcessor = 32;
  all.regsPerBlock = all.regsPerMultiprocessor = 65536;
  all.totalConstMem = 65536;
  all.l2CacheSize = 50 << 20;
  all.maxThreadsPerMultiProcessor = 2048;
  all.sharedMemPerBlock = shared_memory_per_block;
  all.sharedMemPerBlockOptin = most_shared_memory_per_block;
  all.reservedSharedMemPerBlock = 1024;
  all.sharedMemPerMultiprocessor = all.sharedMemPerBlockOptin + all.reservedSharedMemPerBlock;
  all.asyncEngineCount = 1;
  all.concurrentKernels = 1;
  all.canMapHostMemory = 1;
  all.unifiedAddressing = 1;
  all.managedMemory = 1;
  all.concurrentManagedAccess = 1;
  all.streamPrioritiesSupported = 1;
  all.memoryPoolsSupported = 1;
  all.hostRegisterSupported = 1;
  return all;
}

int attribute_of(const cudaDeviceProp& all, cudaDeviceAttr which) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return all.major;
    case cudaDevAttrComputeCapabilityMinor: return all.minor;
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    case cudaDevAttrPciDomainId: return all.pciDomainID;
    case cudaDevAttrPciBusId: return all.pciBusID;
    case cudaDevAttrPciDeviceId: return all.pciDeviceID;
    case cudaDevAttrMultiProcessorCount: return all.multiProcessorCount;
    case cudaDevAttrWarpSize: return all.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return all.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return all.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return static_cast<int>(all.sharedMemPerBlock);
    case cudaDevAttrMaxBlockDimX: return all.maxThreadsDim[0];
    case cudaDevAttrMaxBlockDimY: return all.maxThreadsDim[1];
    case cudaDevAttrMaxBlockDimZ: return all.maxThreadsDim[2];
    case cudaDevAttrMaxGridDimX: return all.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return all.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return all.maxGridSize[2];
    case cudaDevAttrMaxBlocksPerMultiprocessor: return all.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerBlock: return all.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return all.regsPerMultiprocessor;
    case cudaDevAttrL2CacheSize: return all.l2CacheSize;
    case cudaDevAttrCooperativeLaunch: return all.cooperativeLaunch;
    case cudaDevAttrClusterLaunch: return all.clusterLaunch;
    case cudaDevAttrTotalConstantMemory: return static_cast<int>(all.totalConstMem);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(all.sharedMemPerBlockOptin);
    case cudaDevAttrReservedSharedMemoryPerBlock:
      return static_cast<int>(all.reservedSharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(all.sharedMemPerMultiprocessor);
    case cudaDevAttrAsyncEngineCount: return all.asyncEngineCount;
    case cudaDevAttrConcurrentKernels: return all.concurrentKernels;
    case cudaDevAttrCanMapHostMemory: return all.canMapHostMemory;
    case cudaDevAttrUnifiedAddressing: return all.unifiedAddressing;
    case cudaDevAttrManagedMemory: return all.managedMemory;
    case cudaDevAttrConcurrentManagedAccess: return all.concurrentManagedAccess;
    case cudaDevAttrPageableMemoryAccess: return all.pageableMemoryAccess;
    case cudaDevAttrStreamPrioritiesSupported: return all.streamPrioritiesSupported;
    case cudaDevAttrMemoryPoolsSupported: return all.memoryPoolsSupported;
    case cudaDevAttrMemoryPoolSupportedHandleTypes: return cudaMemHandleTypeNone;
    case cudaDevAttrHostRegisterSupported: return all.hostRegisterSupported;
    case cudaDevAttrIntegrated: return all.integrated;
    default: die("cudaDeviceGetAttribute is not simulated for attribute " + std::to_string(which));
  }
}

}  // namespace

std::size_t device_capacity() { return std::min(std::size_t{16} << 30U, memory_budget()); }

cuda_thread& this_cuda_thread() {
  thread_local cuda_thread state;
  return state;
}

int device_count() { return static_cast<int>(immortal<machine>().visible.size()); }

void require_device(int device) {
  require(device >= 0 && device < device_count(), cudaErrorInvalidDevice);
}

int physical_gpu(int device) {
  return immortal<machine>().visible.at(static_cast<std::size_t>(device));
}

int current_device() {
  require(!immortal<machine>().forked, cudaErrorInitializationError);
  require(device_count() > 0, cudaErrorNoDevice);
  require(!this_cuda_thread().in_host_function, cudaErrorNotPermitted);
  return this_cuda_thread().device;
}

std::set<int>& contexts() { return immortal<machine>().contexts; }

context_settings& settings_of(int device) { return immortal<machine>().settings[device]; }

cudaError_t cuda_call(const std::function<void()>& body) {
  return cuda_query([&] {
    contexts().insert(current_device());
    body();
  });
}

cudaError_t cuda_query(const std::function<void()>& body) {
  const state_lock lock;
  try {
    current_device();
    body();
    return cudaSuccess;
  } catch (const cuda_failure& failure) {
    return this_cuda_thread().last_error = failure.code;
  }
}

cudaError_t cuda_poll(const std::function<bool()>& is_ready) {
  bool ready = true;
  const cudaError_t result = cuda_call([&] { ready = is_ready(); });
  return ready ? result : cudaErrorNotReady;
}

extern "C" {

cudaError_t cudaPeekAtLastError() { return this_cuda_thread().last_error; }

cudaError_t cudaGetLastError() { return std::exchange(this_cuda_thread().last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  if (version == nullptr) return cudaErrorInvalidValue;
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return cuda_query([&] {
    require(count != nullptr);
    *count = device_count();
  });
}

cudaError_t cudaGetDevice(int* device) {
  return cuda_query([&] {
    require(device != nullptr);
    *device = current_device();
  });
}

cudaError_t cudaSetDevice(int device) {
  return cuda_query([&] {
    require_device(device);
    this_cuda_thread().device = device;
    contexts().insert(device);
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return cuda_query([&] {
    require(properties != nullptr);
    *properties = properties_of(device);
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  return cuda_query([&] {
    require(value != nullptr);
    *value = attribute_of(properties_of(device), which);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return cuda_query([&] {
    require(text != nullptr && length > 0);
    (void)std::snprintf(text, static_cast<std::size_t>(length), "0000:%02X:00.0",
                        static_cast<unsigned>(properties_of(device).pciBusID));
  });
}

cudaError_t cudaDeviceSynchronize() {
  return cuda_call([] {
    forbid_while_device_captures(current_device());
    finish_device(current_device());
  });
}

cudaError_t cudaDeviceReset() {
  return cuda_call([] {
    finish_device(current_device());
    release_all(current_device());
    unload_modules(current_device());
    contexts().erase(current_device());
    auto& settings = immortal<machine>().settings;
    settings.erase(current_device());
    for (auto& [device, other] : settings) other.peers.erase(current_device());
  });
}

}  // extern "C"
}  // namespace sim
