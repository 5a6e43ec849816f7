#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Pinned memory for the blocking forms. NCCL's kernels use it directly, which saves two copies.
///
/// Allocating and freeing may wait for the device, so the destructor does neither.
class staging_buffer {
 public:
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// It takes at least enough for the library's own exchanges, so that only a large
  /// `all_reduce_value` grows it.
  void allocate(int ranks, std::size_t bytes = 0) {
    free();
    constexpr std::size_t least = 1024;
    bytes =
        std::max({bytes, least, 2 * sizeof(std::int64_t) * static_cast<std::size_t>(ranks + 1)});
    void* memory = nullptr;
    check_cuda("cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocPortable));
    data_ = static_cast<std::byte*>(memory);
    size_ = bytes;
  }

  void free() noexcept {
    if (data_ != nullptr) static_cast<void>(cudaFreeHost(std::exchange(data_, nullptr)));
    size_ = 0;
  }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
