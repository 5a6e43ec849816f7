#pragma once

#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/nccl/communicator.hpp>

#include <nccl.h>

#include <memory>
#include <source_location>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {

/// Keeps a buffer registered with a communicator, and the communicator's handle alive. Move-only.
/// Destroy it after the calls that use the buffer have finished, and before the buffer.
class [[nodiscard]] registration {
 public:
  /// No registration.
  registration() = default;

  /// NCCL's handle: what `ncclCommRegister` gave, or the `ncclWindow_t`. Null if there is none,
  /// which is also how NCCL answers when registering would gain nothing.
  [[nodiscard]] void* native_handle() const noexcept { return handle_.get(); }

 private:
  friend detail::access;

  struct deregister {
    std::shared_ptr<detail::communicator_state> owner;
    bool is_window;

    void operator()(void* handle) {
      const auto held = std::move(owner);
      detail::deregister_memory(static_cast<detail::nccl_state&>(*held), handle, is_window);
    }
  };

  registration(const detail::nccl_backend& backend, const detail::call& call,
               detail::input memory) {
    if (void* handle = detail::register_memory(backend, call, memory)) {
      handle_ = {handle,
                 {backend.state().owner.lock(), call.kind == detail::operation::register_window}};
    }
  }

  std::unique_ptr<void, deregister> handle_;
};

/// Registers `memory` so that NCCL may use it without copies. Local, but NCCL requires that if one
/// rank passes a registered buffer to a call, all do. Cannot be grouped or captured.
template <class Comm, class Buffer>
registration register_buffer(const Comm& comm, Buffer&& memory,
                             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm, Buffer>) {
    constexpr auto kind = detail::operation::register_buffer;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto call =
        detail::call_for<Buffer, detail::absent>(backend, memory, detail::absent{}, kind, where, 0);
    return detail::access::make<registration>(backend, call, detail::input_of(memory));
  } else {
    return {};
  }
}

/// Registers `memory`, which comes from `allocator::nccl`, as this rank's part of a symmetric
/// window. All ranks call it with one size, and later use the same offsets into their parts.
/// Needs NCCL 2.27. Blocks; cannot be grouped or captured.
template <class Comm, class Buffer>
registration register_window(const Comm& comm, Buffer&& memory,
                             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm, Buffer>) {
    const detail::input part = detail::input_of(memory);
    constexpr auto kind = detail::operation::register_window;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto call = detail::call_for<Buffer, detail::absent>(backend, memory, detail::absent{},
                                                               kind, where, part.count);
    return detail::access::make<registration>(backend, call, part);
  } else {
    return {};
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
