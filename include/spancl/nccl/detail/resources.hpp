#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/library.hpp>
#include <spancl/nccl/detail/native_config.hpp>
#include <spancl/nccl/detail/siblings.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// What must outlive every NCCL call on a handle, even one that was left behind on its thread.
struct nccl_resources {
  int device = 0;
  ncclComm_t handle = nullptr;
  std::optional<native_config> settings;  // NCCL points into it
  stream_share stream;
  std::byte* staging = nullptr;  // pinned, for the blocking forms
  std::size_t staging_bytes = 0;
  siblings in_process;
  // Null until a thread starts to stop the work in flight, and true once NCCL has done so.
  std::shared_ptr<std::atomic<bool>> has_stopped;
  std::string stop_failure;  // why it may not have
};

using resource_list = std::vector<std::shared_ptr<nccl_resources>>;

/// Calls `action` on each with its device current, in one NCCL group if there are several.
template <class Action>
void for_each_in_nccl_group(const char* function, const resource_list& all, Action action) {
  const bool is_batch = all.size() > 1;
  if (is_batch) check_nccl("ncclGroupStart", ncclGroupStart());
  ncclResult_t failure = ncclSuccess;
  for (const auto& one : all) {
    const ncclResult_t result =
        cudaSetDevice(one->device) == cudaSuccess ? action(*one) : ncclUnhandledCudaError;
    if (failure == ncclSuccess && result != ncclInProgress) failure = result;
  }
  const ncclResult_t ended = is_batch ? ncclGroupEnd() : ncclSuccess;
  check_nccl(function, failure != ncclSuccess ? failure : ended);
}

inline void free_staging(nccl_resources& one) {
  if (one.staging != nullptr) static_cast<void>(cudaFreeHost(std::exchange(one.staging, nullptr)));
  one.staging_bytes = 0;
}

/// Enough for the library's own exchanges, so that only a large `all_reduce_value` grows it.
inline std::size_t usual_staging_bytes(int ranks) {
  return std::max<std::size_t>(1024, 2 * sizeof(std::int64_t) * static_cast<std::size_t>(ranks));
}

/// NCCL's kernels read and write pinned memory directly, which saves two copies.
inline void allocate_staging(nccl_resources& resources, std::size_t bytes) {
  free_staging(resources);
  void* memory = nullptr;
  check_cuda("cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocPortable));
  resources.staging = static_cast<std::byte*>(memory);
  resources.staging_bytes = bytes;
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
