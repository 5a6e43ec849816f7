#pragma once

#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/nccl/communicator.hpp>

#include <nccl.h>

#include <memory>
#include <source_location>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {

/// Keeps a buffer registered with a communicator until it is destroyed.
///
/// It can be moved but not copied. It keeps the communicator's handle alive, and the memory of a
/// `device_buffer`. Destroy it before any other kind of buffer. Its destructor waits for the
/// communicator's work, under the timeout. Inside `grouped`, that happens when the group ends.
class [[nodiscard]] registration {
 public:
  /// Makes an object that holds no registration.
  registration() = default;

  /// Returns the handle from `ncclCommRegister`, or the `ncclWindow_t`. It is null if there is no
  /// registration, which is also how NCCL answers when registering would gain nothing.
  [[nodiscard]] void* native_handle() const noexcept { return handle_.get(); }

 private:
  friend detail::access;

  struct deregister {
    std::shared_ptr<detail::communicator_state> owner;
    std::shared_ptr<const void> memory;
    bool is_window;

    void operator()(void* handle) {
      std::shared_ptr<void> ending(handle, [last = std::move(*this)](void* done) {
        detail::deregister_memory(static_cast<detail::nccl_state&>(*last.owner), done,
                                  last.is_window);
      });
      // The calls of an open batch have yet to use it.
      if (detail::open_batch* const batch = detail::this_thread.batch)
        batch->keep(std::move(ending));
    }
  };

  registration(const detail::nccl_backend& backend, const detail::call& call,
               detail::input memory) {
    if (void* handle = detail::register_memory(backend, call, memory)) {
      handle_ = {
          handle,
          {backend.state().keep_open(), detail::device_memory::holding(detail::address_of(memory)),
           call.kind == detail::operation::register_window}};
    }
  }

  std::unique_ptr<void, deregister> handle_;
};

/// Registers `memory`, so that NCCL can skip its own copies where the hardware allows.
///
/// Any device memory will do, but the fastest paths need `allocator::nccl`, and from NCCL 2.30.3
/// memory that was allocated in stream order is left as it is. Each rank registers by
/// itself. NCCL requires that if one rank passes a registered buffer to a collective, all do, and
/// that both buffers of a collective are registered or neither. The call cannot be grouped or
/// captured.
template <class Comm, class Buffer>
registration register_buffer(const Comm& comm, Buffer&& memory,
                             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm, Buffer>) {
    constexpr auto kind = detail::operation::register_buffer;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto given = detail::inspect<Buffer>(memory);
    const auto call = detail::call_for(backend, given.facts, {kind, where});
    return detail::access::make<registration>(backend, call, given.from);
  } else {
    return {};
  }
}

/// Registers `memory` as this rank's part of a symmetric window, which needs NCCL 2.27.
///
/// The memory comes from `allocator::nccl`, and starts at a multiple of 4096 bytes. All ranks call
/// with one size, and later use the same offsets into their parts. From then on the communicator
/// composes `gather` and `scatter` from sends and receives, because NCCL's own would read the
/// address of the root's buffer on every rank. The call blocks, and cannot be grouped or captured.
template <class Comm, class Buffer>
registration register_window(const Comm& comm, Buffer&& memory,
                             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm, Buffer>) {
    constexpr auto kind = detail::operation::register_window;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto given = detail::inspect<Buffer>(memory);
    const auto call = detail::call_for(backend, given.facts, {kind, where, given.from.count});
    return detail::access::make<registration>(backend, call, given.from);
  } else {
    return {};
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
