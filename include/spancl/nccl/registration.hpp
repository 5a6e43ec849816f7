#pragma once

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/detail/teardown.hpp>
#include <spancl/nccl/detail/waiting.hpp>

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <utility>

namespace spancl::inline v1 {

namespace detail {

/// The class behind `spancl::registration`.
template <class = deferred>
class [[nodiscard]] basic_registration {
 public:
  /// No registration.
  basic_registration() = default;

  /// NCCL's handle: what `ncclCommRegister` gave, or the `ncclWindow_t`. Null if there is none,
  /// which is also how NCCL answers when registering would gain nothing.
  [[nodiscard]] void* native_handle() const noexcept { return handle_.get(); }

 private:
  friend access;

  struct deregister {
    std::shared_ptr<communicator_state> owner;
    ncclResult_t (*function)(ncclComm_t, void*);

    void operator()(void* handle) {
      const auto held = std::move(owner);
      auto& state = static_cast<nccl_state&>(*held);
      if (state.failed()) return;  // aborting the communicator frees its registrations
      report_instead_of_throwing([&] {
        run_bounded(state, {.kind = operation::close},
                    [call = function, comm = state.handle, handle] {
                      check("deregistering", call(comm, handle));
                    });
      });
    }
  };

  basic_registration(nccl_state& state, void* handle, ncclResult_t (*function)(ncclComm_t, void*))
      : handle_(handle, {state.shared_from_this(), function}) {}

  std::unique_ptr<void, deregister> handle_;
};

}  // namespace detail

/// Keeps a buffer registered with a communicator, and the communicator's handle alive. Move-only.
/// Destroy it after the calls that use the buffer have finished, and before the buffer.
using registration = detail::basic_registration<>;

namespace detail {

template <class = deferred>
registration register_locally(const nccl_backend& b, const call& c, input memory) {
  begin_blocking(b, c);
  if (memory.count == 0) return {};
  void* handle = nullptr;
  with_context(b.state().message(c, ""), [&] {
    const device_guard guard(b.state().device);
    check("ncclCommRegister",
          ncclCommRegister(b.state().handle, const_cast<std::byte*>(memory.data),
                           memory.count * c.type.size, &handle));
  });
  return access::make<registration>(b.state(), handle, [](ncclComm_t comm, void* done) {
    return ncclCommDeregister(comm, done);
  });
}

template <class = deferred>
registration register_everywhere(const nccl_backend& b, const call& c,
                                 [[maybe_unused]] input memory) {
  nccl_state& state = b.state();
  begin_blocking(b, c);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  if (state.has(since::windows)) {
    constexpr std::uintptr_t alignment = 4096;
    if (memory.count == 0) refuse(state, c, "the buffer is empty");
    if (address_of(memory) % alignment != 0) {
      refuse(state, c, "a window must start at a multiple of ", alignment,
             " bytes, as memory from allocator::nccl does");
    }
    b.wait(c);
    admit(state, c, operand(memory), operand(output{}));
    const auto window = std::make_shared<ncclWindow_t>();
    run_bounded(state, c, [=, comm = state.handle, bytes = memory.count * c.type.size] {
      check("ncclCommWindowRegister",
            weak_register_window(comm, const_cast<std::byte*>(memory.data), bytes, window.get(),
                                 NCCL_WIN_COLL_SYMMETRIC));
      settle("ncclCommWindowRegister", comm);
    });
    state.confirm();
    state.has_had_window = true;
    return access::make<registration>(state, *window, [](ncclComm_t comm, void* done) {
      return weak_deregister_window(comm, static_cast<ncclWindow_t>(done));
    });
  }
#endif
  throw backend_error(
      state.message(c, "windows need NCCL 2.27 or later, in both header and library"));
}

}  // namespace detail

/// Registers `memory` so that NCCL may use it without copies. Local, but NCCL requires that if one
/// rank passes a registered buffer to a call, all do. Cannot be grouped or captured.
template <class Comm, class Buffer>
registration register_buffer(const Comm& comm, Buffer&& memory,
                             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, Buffer>) {
    const detail::call call{.kind = detail::operation::register_buffer,
                            .where = where,
                            .type = detail::element_of<detail::value_t<Buffer>>};
    return detail::register_locally(detail::backend_of(comm, call.kind, where), call,
                                    detail::input_of(memory));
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
  if constexpr (detail::accepts<Comm, Buffer>) {
    const detail::input part = detail::input_of(memory);
    const detail::call call{.kind = detail::operation::register_window,
                            .where = where,
                            .count = part.count,
                            .type = detail::element_of<detail::value_t<Buffer>>};
    return detail::register_everywhere(detail::backend_of(comm, call.kind, where), call, part);
  } else {
    return {};
  }
}

}  // namespace spancl::inline v1
