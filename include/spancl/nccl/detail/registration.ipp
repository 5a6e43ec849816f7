#pragma once

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/nccl/detail/teardown.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline void* register_locally(const nccl_backend& b, const call& c, input memory) {
  if (memory.count == 0) return nullptr;
  void* handle = nullptr;
  with_context(b.state().message(c, ""), [&] {
    const device_guard guard(b.state().device);
    const nccl_handle& on = *b.state().handle;
    // Registering only saves copies, so the calls are right without it.
    if (on.api.version >= since::pools_cannot_register && is_stream_ordered(memory.data)) return;
    on.api.check("ncclCommRegister",
                 on.api.register_buffer(on.get(), const_cast<std::byte*>(memory.data),
                                        memory.count * c.type.size, &handle));
  });
  return handle;
}

inline void* register_everywhere(const nccl_backend& b, const call& c, input memory) {
  nccl_state& state = b.state();
  if (state.api().register_window == nullptr) {
    throw backend_error(
        state.message(c, "windows need NCCL 2.27 or later, in both header and library"));
  }
  constexpr std::uintptr_t alignment = 4096;
  if (memory.count == 0) refuse(state, c, "the buffer is empty");
  if (is_stream_ordered(memory.data)) {
    refuse(state, c,
           "memory that was allocated in stream order cannot be a window; use allocator::nccl");
  }
  if (address_of(memory) % alignment != 0) {
    refuse(state, c, "a window must start at a multiple of ", alignment,
           " bytes, as memory from allocator::nccl does");
  }
  b.wait(c);
  admit(state, c, operand(memory), {});
  const auto window = std::make_shared<void*>();
  run_bounded(state, c, [=, held = state.handle, bytes = memory.count * c.type.size] {
    constexpr int symmetric = 1;  // NCCL_WIN_COLL_SYMMETRIC
    held->wait_until_ready(
        "ncclCommWindowRegister",
        held->api.register_window(held->get(), const_cast<std::byte*>(memory.data), bytes,
                                  window.get(), symmetric));
  });
  state.confirm();
  state.connections.note_window();
  return *window;
}

void* register_memory(const nccl_backend& b, const call& c, input memory) {
  begin_blocking(b, c);
  return c.kind == operation::register_window ? register_everywhere(b, c, memory)
                                              : register_locally(b, c, memory);
}

void deregister_memory(nccl_state& state, void* handle, bool is_window) noexcept {
  // Aborting a communicator frees its registrations.
  if (is_lost(state) || state.is_inherited()) return;
  report_instead_of_throwing([&] {
    const call c{.kind = operation::close};
    // NCCL would unmap it under its kernels.
    if (is_window || state.may_have_work_in_flight()) drain(state, c);
    run_bounded(state, c, [held = state.handle, handle, is_window] {
      const auto deregister = is_window ? held->api.deregister_window : held->api.deregister_buffer;
      held->api.check("deregistering", deregister(held->get(), handle));
    });
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
