#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/api.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Untyped memory on a device. A buffer shares it with the registrations and the open batch that
/// use it, and the last of them frees it.
class device_memory {
 public:
  /// On the current device, or null for no bytes. With a `stream`, it is allocated and freed in
  /// that stream's order.
  SPANCL_DETAIL_ENTRY static std::shared_ptr<device_memory> allocate(std::size_t bytes,
                                                                     bool from_nccl,
                                                                     stream_share stream = {});

  /// The live memory that holds `address`, or null if that is not the library's.
  SPANCL_DETAIL_ENTRY static std::shared_ptr<device_memory> holding(std::uintptr_t address);

  device_memory(const device_memory&) = delete;
  device_memory& operator=(const device_memory&) = delete;
  SPANCL_DETAIL_ENTRY ~device_memory();

  [[nodiscard]] void* data() const noexcept { return data_; }
  [[nodiscard]] int device() const noexcept { return device_; }

  /// Waits until nothing can be using it. Nobody knows which streams have, so that means the whole
  /// device. Throws if the work in the way has not been launched.
  SPANCL_DETAIL_ENTRY void await_users(bool is_for_writing, std::source_location where) const;

  /// Returns when the bytes have arrived, which `cudaMemcpy` does not promise for an upload.
  void copy(void* to, const void* from, cudaMemcpyKind direction) const {
    const device_guard guard(device_);
    check_cuda("cudaMemcpyAsync",
               cudaMemcpyAsync(to, from, bytes_, direction, cudaStreamPerThread));
    check_cuda("cudaStreamSynchronize", cudaStreamSynchronize(cudaStreamPerThread));
  }

 private:
  SPANCL_DETAIL_ENTRY device_memory(std::size_t bytes, bool from_nccl, stream_share stream);

  void* data_ = nullptr;
  std::size_t bytes_;
  int device_;
  stream_share stream_;
  decltype(nccl_api::free) nccl_free_ = nullptr;  // if the memory is NCCL's
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/nccl/detail/device_memory.ipp>
#endif
