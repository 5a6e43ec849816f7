#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Pinned memory for the blocking forms. NCCL's kernels use it directly, which saves two copies.
///
/// Freeing waits for the device, so the destructor does not.
class staging_buffer {
 public:
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  /// It takes at least enough for most of the library's own exchanges. What it outgrows is kept,
  /// because another group's kernel may be waiting for this thread.
  void allocate(int ranks, std::size_t bytes = 0) {
    constexpr std::size_t least = 1024;
    bytes = std::max(
        {bytes, least, 2 * size_, 2 * sizeof(std::int64_t) * static_cast<std::size_t>(ranks + 1)});
    void*& memory = blocks_.emplace_back();
    check_cuda("cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocPortable));
    data_ = static_cast<std::byte*>(memory);
    size_ = bytes;
  }

  void free() noexcept {
    for (void* block : std::exchange(blocks_, {})) static_cast<void>(cudaFreeHost(block));
    data_ = nullptr;
    size_ = 0;
  }

 private:
  std::vector<void*> blocks_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
