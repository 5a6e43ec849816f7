#pragma once

#include <spancl/detail/batch/open_batch.hpp>
#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/device_memory.hpp>

#include <chrono>
#include <exception>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

device_memory::~device_memory() {
  if (data_ == nullptr) return;
  if (open_batch* batch = this_thread.batch) batch->buffers.note_freed(data_, bytes_);
  const auto release = [data = data_, nccl_free = nccl_free_] {
    static_cast<void>(nccl_free != nullptr ? nccl_free(data) == ncclSuccess
                                           : cudaFree(data) == cudaSuccess);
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
    : stream_(std::move(stream)) {
  if (bytes == 0) return;
  device_ = current_device();
  bytes_ = bytes;
  try {
    if (stream_) {
      check_cuda("cudaMallocAsync", cudaMallocAsync(&data_, bytes, stream_.get()));
    } else if (from_nccl) {
      const nccl_api api;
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
