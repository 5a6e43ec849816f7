#pragma once

#include <spancl/core/detail/counts.hpp>
#include <spancl/detail/batch/open_batch.hpp>
#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/device_memory.hpp>
#include <spancl/nccl/detail/library.hpp>

#include <chrono>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// All `device_memory`, by the address of its end.
struct memory_directory {
  struct entry {
    std::uintptr_t begin;
    std::weak_ptr<device_memory> memory;
  };

  static memory_directory& get() {
    static auto* const only = new memory_directory;  // a buffer may be static too
    return *only;
  }

  std::mutex mutex;
  std::map<std::uintptr_t, entry> entries;
};

std::shared_ptr<device_memory> device_memory::holding(std::uintptr_t address) {
  memory_directory& all = memory_directory::get();
  const std::lock_guard lock(all.mutex);
  const auto found = all.entries.upper_bound(address);
  if (found == all.entries.end() || address < found->second.begin) return nullptr;
  return found->second.memory.lock();
}

std::shared_ptr<device_memory> device_memory::allocate(std::size_t bytes, bool from_nccl,
                                                       stream_share stream) {
  if (bytes == 0) return nullptr;
  keep_this_code_loaded();
  const auto let_go = [](device_memory* memory) {
    std::unique_ptr<device_memory> last(memory);
    if (open_batch* const batch = this_thread.batch) batch->keep(std::move(last));
  };
  std::shared_ptr<device_memory> made(new device_memory(bytes, from_nccl, std::move(stream)),
                                      let_go);
  // What is allocated in a capture is the graph's, which allocates it again at each replay.
  if (this_thread.capture == nullptr) {
    const auto range = byte_range::of(made->data_, bytes);
    memory_directory& all = memory_directory::get();
    const std::lock_guard lock(all.mutex);
    all.entries[range.end] = {range.begin, made};
  }
  return made;
}

void device_memory::await_users(bool is_for_writing, std::source_location where) const {
  if (this_thread.capture != nullptr) {
    refuse_value("device_buffer", where,
                 "a copy blocks the host, so it cannot be made during stream capture");
  }
  if (open_batch* const batch = this_thread.batch) {
    const memory_user user = batch->user_of(byte_range::of(data_, bytes_), is_for_writing);
    if (user.use != nullptr) {
      refuse_value("device_buffer", where, "it is ", user.use->describe(user.writes),
                   ", which is launched only when grouped() ends");
    }
  }
  const device_guard guard(device_);
  check_cuda("cudaDeviceSynchronize", cudaDeviceSynchronize());
}

device_memory::~device_memory() {
  {
    memory_directory& all = memory_directory::get();
    const std::lock_guard lock(all.mutex);
    all.entries.erase(byte_range::of(data_, bytes_).end);
  }
  const auto release = [data = data_, device = device_, nccl_free = nccl_free_] {
    const device_guard guard(device);
    if (nccl_free == nullptr) return static_cast<void>(cudaFree(data));
    // Unlike cudaFree, NCCL unmaps the memory without waiting for the kernels that use it.
    static_cast<void>(cudaDeviceSynchronize());
    static_cast<void>(nccl_free(data));
  };
  try {
    if (stream_) {
      const device_guard guard(device_);
      check_cuda("cudaFreeAsync", cudaFreeAsync(data_, stream_.get()));
    } else if (std::uncaught_exceptions() == 0) {
      release();
    } else {
      // Freeing waits for the device, where a kernel may be stuck until a communicator further up
      // the stack is aborted.
      finishes_in_time(deadline(std::chrono::milliseconds(50)), device_, release);
    }
  } catch (...) {  // the memory leaks, which is better than terminating
  }
}

device_memory::device_memory(std::size_t bytes, bool from_nccl, stream_share stream)
    : bytes_(bytes), device_(current_device()), stream_(std::move(stream)) {
  try {
    if (stream_) {
      check_cuda("cudaMallocAsync", cudaMallocAsync(&data_, bytes, stream_.get()));
    } else if (from_nccl) {
      const nccl_api api = find_nccl();
      api.check("ncclMemAlloc", api.allocate(&data_, bytes));
      nccl_free_ = api.free;
    } else {
      check_cuda("cudaMalloc", cudaMalloc(&data_, bytes));
    }
  } catch (const backend_error& failure) {
    throw backend_error(
        concat("device_buffer of ", bytes, " bytes on device ", device_, ": ", failure.what()),
        failure.code());
  }
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
