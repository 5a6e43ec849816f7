#pragma once

#include <spancl/core/buffer.hpp>
#include <spancl/core/layout.hpp>
#include <spancl/nccl/detail/device_memory.hpp>

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_NAMESPACE {

/// Where a `device_buffer` gets its memory.
enum class allocator : std::uint8_t {
  cuda,  ///< `cudaMalloc`.
  nccl,  ///< `ncclMemAlloc`, which registration needs for NCCL's fastest paths.
};

/// Owns elements in the memory of the device that was current when it was made. Move-only.
///
/// Its copies block the host, and wait for the legacy default stream but for no other: call the
/// communicator's `synchronize` first.
template <class T>
class device_buffer {
 public:
  /// The element type.
  using value_type = T;

  /// An empty buffer.
  device_buffer() = default;

  /// `size` elements, not initialised.
  explicit device_buffer(detail::any_count size, allocator source = allocator::cuda,
                         std::source_location where = std::source_location::current())
      : size_(size.bits) {
    if (size.is_negative || size_ > detail::largest_count / sizeof(T)) {
      detail::refuse_value("device_buffer", where, "cannot hold ", size, " elements");
    }
    memory_ = detail::device_memory(size_ * sizeof(T), source == allocator::nccl);
  }

  /// A copy of `host`.
  explicit device_buffer(std::span<const T> host, allocator source = allocator::cuda)
      : device_buffer(host.size(), source) {
    copy_from(host);
  }

  device_buffer(const device_buffer&) = delete;
  device_buffer& operator=(const device_buffer&) = delete;
  ~device_buffer() = default;

  /// Leaves `other` empty.
  device_buffer(device_buffer&& other) noexcept
      : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}

  /// Frees this buffer's memory, and leaves `other` empty.
  device_buffer& operator=(device_buffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  /// The device address of the first element; null if there is none.
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.data()); }
  /// The same, read-only.
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(memory_.data()); }
  /// The number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// True if there are no elements.
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

  /// A view of `count` elements from `offset`. Throws `argument_error` if they are not all there.
  [[nodiscard]] std::span<T> subspan(
      std::size_t offset, std::size_t count,
      std::source_location where = std::source_location::current()) & {
    require_range(offset, count, where);
    return {data() + offset, count};
  }

  /// The same, read-only.
  [[nodiscard]] std::span<const T> subspan(
      std::size_t offset, std::size_t count,
      std::source_location where = std::source_location::current()) const& {
    require_range(offset, count, where);
    return {data() + offset, count};
  }

  /// A view of a temporary would dangle.
  void subspan(std::size_t offset, std::size_t count) const&& = delete;  // keep it in a variable

  /// Overwrites the elements with those of `host`, which has as many.
  void copy_from(std::span<const T> host,
                 std::source_location where = std::source_location::current()) {
    require_size(host.size(), where);
    memory_.copy(data(), host.data(), size_ * sizeof(T), cudaMemcpyHostToDevice);
  }

  /// Copies the elements into `host`, which has as many.
  void copy_to(std::span<T> host,
               std::source_location where = std::source_location::current()) const {
    require_size(host.size(), where);
    memory_.copy(host.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost);
  }

  /// A copy of the elements.
  [[nodiscard]] std::vector<T> to_host() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>> host(size_);
    memory_.copy(host.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost);
    if constexpr (std::is_same_v<T, bool>) {
      return {host.begin(), host.end()};
    } else {
      return host;
    }
  }

 private:
  void require_range(std::size_t offset, std::size_t count, std::source_location where) const {
    if (offset > size_ || count > size_ - offset) {
      detail::refuse_value("device_buffer", where, count, " elements from ", offset,
                           " are not within its ", size_);
    }
  }

  void require_size(std::size_t host_size, std::source_location where) const {
    if (host_size != size_) {
      detail::refuse_value("device_buffer", where, "it has ", size_,
                           " elements, but the host buffer has ", host_size);
    }
  }

  detail::device_memory memory_;
  std::size_t size_ = 0;
};

}  // namespace SPANCL_NCCL_NAMESPACE

template <class T>
struct spancl::buffer_traits<spancl::device_buffer<T>> {
  static constexpr memory_space space = memory_space::device;
};
