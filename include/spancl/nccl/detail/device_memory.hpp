#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/api.hpp>

#include <cstddef>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Untyped memory on the current device.
class device_memory {
 public:
  device_memory() = default;

  /// With a `stream`, it is allocated, copied and freed in that stream's order.
  SPANCL_DETAIL_ENTRY device_memory(std::size_t bytes, bool from_nccl, stream_share stream = {});

  device_memory(const device_memory&) = delete;
  device_memory& operator=(const device_memory&) = delete;

  device_memory(device_memory&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        bytes_(other.bytes_),
        device_(other.device_),
        stream_(std::move(other.stream_)),
        nccl_free_(other.nccl_free_) {}

  device_memory& operator=(device_memory&& other) noexcept {
    device_memory taken(std::move(other));
    std::swap(data_, taken.data_);
    std::swap(bytes_, taken.bytes_);
    std::swap(device_, taken.device_);
    std::swap(stream_, taken.stream_);
    std::swap(nccl_free_, taken.nccl_free_);
    return *this;
  }

  SPANCL_DETAIL_ENTRY ~device_memory();

  [[nodiscard]] void* data() const noexcept { return data_; }

  /// Returns when the bytes have arrived, which `cudaMemcpy` does not promise for an upload.
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) const {
    if (bytes == 0) return;
    const device_guard guard(device_);
    cudaStream_t stream = stream_ ? stream_.get() : cudaStreamPerThread;
    check_cuda("cudaMemcpyAsync", cudaMemcpyAsync(to, from, bytes, direction, stream));
    check_cuda("cudaStreamSynchronize", cudaStreamSynchronize(stream));
  }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  int device_ = 0;
  stream_share stream_;
  decltype(nccl_api::free) nccl_free_ = nullptr;  // if the memory is NCCL's
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/nccl/detail/device_memory.ipp>
#endif
