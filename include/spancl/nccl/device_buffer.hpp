#pragma once

#include <spancl/collectives/concepts.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/any_span.hpp>
#include <spancl/core/buffer.hpp>
#include <spancl/core/layout.hpp>
#include <spancl/nccl/detail/device_memory.hpp>

#include <nccl.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_NAMESPACE {

/// Where a `device_buffer` gets its memory.
enum class allocator : std::uint8_t {
  cuda,  ///< From `cudaMalloc`.
  nccl,  ///< From `ncclMemAlloc`, which windows and NCCL's fastest registered paths need.
};

/// Owns an array in the memory of the device that was current when it was made.
///
/// It can be moved but not copied. Its copies to and from the host block. Those that take a
/// communicator wait for that communicator's stream, under its timeout. The others wait for all
/// work on the device, with no timeout, which CUDA forbids while any stream there is being
/// captured.
///
/// Allocating and freeing may wait for the whole device, and CUDA forbids them during a capture,
/// unless the buffer is allocated in the order of a stream. If a buffer is destroyed inside
/// `grouped`, its memory is freed after the group has been launched.
template <class T>
class device_buffer {
  static constexpr bool has_dtype = detail::find_dtype<T>() != detail::no_dtype;

 public:
  /// The element type.
  using value_type = T;

  /// Makes an empty buffer.
  device_buffer() = default;

  /// Allocates `size` elements, which are not initialised.
  explicit device_buffer(any_count size, allocator source = allocator::cuda,
                         std::source_location where = std::source_location::current())
      : memory_(detail::device_memory::allocate(bytes_for(size, where), source == allocator::nccl)),
        size_(size.value()) {}

  /// Allocates `size` elements in the order of `stream`, and later frees them in that order.
  ///
  /// Neither step blocks the host, so the buffer may go out of scope as soon as the calls that use
  /// it have been enqueued on that stream.
  /// The stream belongs to the current device, and must outlive the buffer. The elements are not
  /// initialised.
  template <std::convertible_to<cudaStream_t> Stream>
  device_buffer(any_count size, const Stream& stream,
                std::source_location where = std::source_location::current())
      : memory_(detail::device_memory::allocate(
            bytes_for(size, where), false,
            {detail::stream_share(), detail::as_nccl_reads(stream)})),
        size_(size.value()) {}

  /// Allocates `size` elements on `comm.device()` in the order of `comm.stream()`, and later frees
  /// them in that order. A stream that the library made stays alive until the buffer has gone.
  template <communicator_like Comm>
  device_buffer(any_count size, const Comm& comm,
                std::source_location where = std::source_location::current())
      : size_(size.value()) {
    if constexpr (detail::accepts_on_gpu<Comm>) {
      const auto backend = detail::backend_of(comm, detail::operation::query, where);
      const detail::device_guard guard(backend.state().device);
      memory_ = detail::device_memory::allocate(
          bytes_for(size, where), false,
          {backend.state().policy_stream(), detail::as_nccl_reads(backend.stream())});
    }
  }

  /// Allocates a buffer, and copies the elements of `host` into it.
  explicit device_buffer(std::span<const T> host, allocator source = allocator::cuda)
      : device_buffer(host.size(), source) {
    if (memory_) memory_->copy(data(), host.data(), cudaMemcpyHostToDevice);
  }

  device_buffer(const device_buffer&) = delete;
  device_buffer& operator=(const device_buffer&) = delete;
  ~device_buffer() = default;

  /// Takes over the memory of `other`, and leaves it empty.
  device_buffer(device_buffer&& other) noexcept
      : memory_(std::move(other.memory_)), size_(std::exchange(other.size_, 0)) {}

  /// Frees this buffer's memory, takes over that of `other`, and leaves it empty.
  device_buffer& operator=(device_buffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  /// Returns the device address of the first element, or null if there is none.
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_ ? memory_->data() : nullptr); }
  /// Returns the device address of the first element as a pointer to const.
  [[nodiscard]] const T* data() const noexcept {
    return static_cast<const T*>(memory_ ? memory_->data() : nullptr);
  }
  /// Returns the number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Returns true if there are no elements.
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  /// Returns the CUDA device that holds the elements, or -1 if there are none. A communicator on
  /// another device refuses the buffer.
  [[nodiscard]] int device() const noexcept { return memory_ ? memory_->device() : -1; }

  /// Returns a view of `count` elements that starts at `offset`. Throws `argument_error` if that
  /// would reach past the end.
  [[nodiscard]] std::span<T> subspan(
      std::size_t offset, std::size_t count,
      std::source_location where = std::source_location::current()) & {
    detail::require_within("device_buffer", offset, count, size_, where);
    return {data() + offset, count};
  }

  /// Returns a read-only view of `count` elements that starts at `offset`.
  [[nodiscard]] std::span<const T> subspan(
      std::size_t offset, std::size_t count,
      std::source_location where = std::source_location::current()) const& {
    detail::require_within("device_buffer", offset, count, size_, where);
    return {data() + offset, count};
  }

  /// Does not compile, because a view of a temporary would dangle.
  void subspan(std::size_t offset, std::size_t count) const&& = delete;  // keep it in a variable

  // NOLINTBEGIN(*-explicit-*)
  /// Returns a view of all elements.
  operator std::span<T>() & noexcept { return {data(), size_}; }
  /// Returns a read-only view of all elements.
  operator std::span<const T>() const& noexcept { return {data(), size_}; }
  /// Returns a view of all elements, if a `dtype` describes them.
  operator any_span() &
    requires has_dtype
  {
    return {data(), size_, dtype_of<T>(), memory_space::device};
  }
  /// Returns a read-only view of all elements, if a `dtype` describes them.
  operator any_span() const&
    requires has_dtype
  {
    return {data(), size_, dtype_of<T>(), memory_space::device};
  }
  /// Does not compile, because a view of a temporary would dangle.
  operator std::span<const T>() const&& = delete;  // keep it in a variable
  /// Does not compile, because a view of a temporary would dangle.
  operator any_span() const&& = delete;  // keep it in a variable
  // NOLINTEND(*-explicit-*)

  /// Overwrites the elements with those of `host`, after all work on the device. Throws
  /// `argument_error` if the sizes differ.
  void copy_from(std::span<const T> host,
                 std::source_location where = std::source_location::current()) {
    require_size(host.size(), where);
    copy_after_all(data(), host.data(), cudaMemcpyHostToDevice, where);
  }

  /// Copies the elements into `host`, after all work on the device. Throws `argument_error` if the
  /// sizes differ.
  void copy_to(std::span<T> host,
               std::source_location where = std::source_location::current()) const {
    require_size(host.size(), where);
    copy_after_all(host.data(), data(), cudaMemcpyDeviceToHost, where);
  }

  /// Returns a copy of the elements, made after all work on the device.
  [[nodiscard]] std::vector<T> to_host(
      std::source_location where = std::source_location::current()) const {
    return download(
        [&](void* host) { copy_after_all(host, data(), cudaMemcpyDeviceToHost, where); });
  }

  /// Overwrites the elements with those of `host`, after the work on `comm.stream()`. It waits as
  /// `comm.synchronize()` does, under the timeout, and cannot be grouped or captured.
  template <communicator_like Comm>
  void copy_from(const Comm& comm, std::span<const T> host,
                 std::source_location where = std::source_location::current()) {
    require_size(host.size(), where);
    copy_after(comm, detail::call{.kind = detail::operation::copy_from, .where = where}, data(),
               host.data());
  }

  /// Copies the elements into `host`, after the work on `comm.stream()`. It waits as
  /// `comm.synchronize()` does, under the timeout, and cannot be grouped or captured.
  template <communicator_like Comm>
  void copy_to(const Comm& comm, std::span<T> host,
               std::source_location where = std::source_location::current()) const {
    require_size(host.size(), where);
    copy_after(comm, detail::call{.kind = detail::operation::copy_to, .where = where}, host.data(),
               data());
  }

  /// Returns a copy of the elements, made after the work on `comm.stream()`. It waits as
  /// `comm.synchronize()` does, under the timeout, and cannot be grouped or captured.
  template <communicator_like Comm>
  [[nodiscard]] std::vector<T> to_host(
      const Comm& comm, std::source_location where = std::source_location::current()) const {
    return download([&](void* host) {
      copy_after(comm, detail::call{.kind = detail::operation::to_host, .where = where}, host,
                 data());
    });
  }

  /// Does not compile, because the other side of a copy is in host memory.
  device_buffer(const device_buffer& other, allocator source) = delete;
  /// Does not compile, because the other side of a copy is in host memory.
  template <class... Arguments>
    requires(std::same_as<device_buffer, std::remove_cvref_t<Arguments>> || ...)
  void copy_from(Arguments&&... arguments) = delete;
  /// Does not compile, because the other side of a copy is in host memory.
  template <class... Arguments>
    requires(std::same_as<device_buffer, std::remove_cvref_t<Arguments>> || ...)
  void copy_to(Arguments&&... arguments) const = delete;

 private:
  static std::size_t bytes_for(any_count size, std::source_location where) {
    if (size.is_negative() || size.value() > detail::largest_count / sizeof(T)) {
      detail::refuse_value("device_buffer", where, "cannot hold ", size, " elements");
    }
    return size.value() * sizeof(T);
  }

  template <class Copy>
  std::vector<T> download(Copy copy_into) const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>> host(size_);
    copy_into(host.data());
    if constexpr (std::is_same_v<T, bool>) {
      return {host.begin(), host.end()};
    } else {
      return host;
    }
  }

  void copy_after_all(void* to, const void* from, cudaMemcpyKind direction,
                      std::source_location where) const {
    if (!memory_) return;
    memory_->await_users(direction == cudaMemcpyHostToDevice, where);
    memory_->copy(to, from, direction);
  }

  template <class Comm>
  void copy_after(const Comm& comm, const detail::call& call, void* to, const void* from) const {
    if constexpr (detail::accepts_on_gpu<Comm>) {
      const auto backend = detail::backend_of(comm, call.kind, call.where);
      detail::begin_blocking(backend, call);
      if (memory_ && device() != backend.state().device) {
        throw argument_error(backend.state().message(
            call, detail::concat("the buffer is on device ", device(),
                                 ", but the communicator is on device ", backend.state().device)));
      }
      // CUDA's copy of pageable memory would itself wait for the stream, with no deadline.
      backend.wait(call);
      const std::size_t bytes = size_ * sizeof(T);
      if (bytes == 0) return;
      backend.copy(call, {static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to),
                          bytes, bytes, 1});
      backend.wait(call);
    }
  }

  void require_size(std::size_t host_size, std::source_location where) const {
    if (host_size != size_) {
      detail::refuse_value("device_buffer", where, "it has ", size_,
                           " elements, but the host buffer has ", host_size);
    }
  }

  std::shared_ptr<detail::device_memory> memory_;  // null if there are no elements
  std::size_t size_ = 0;
};

}  // namespace SPANCL_NCCL_NAMESPACE

template <class T>
struct spancl::buffer_traits<spancl::device_buffer<T>> {
  static constexpr memory_space space = memory_space::device;
  static int device(const device_buffer<T>& buffer) { return buffer.device(); }
};
