#pragma once

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/waiting.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline void* register_locally(const nccl_backend& b, const call& c, input memory) {
  begin_blocking(b, c);
  if (memory.count == 0) return nullptr;
  void* handle = nullptr;
  with_context(b.state().message(c, ""), [&] {
    const device_guard guard(b.state().device);
    check_nccl("ncclCommRegister",
               ncclCommRegister(b.state().handle, const_cast<std::byte*>(memory.data),
                                memory.count * c.type.size, &handle));
  });
  return handle;
}

inline void* register_everywhere(const nccl_backend& b, const call& c,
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
      check_nccl("ncclCommWindowRegister",
                 weak_register_window(comm, const_cast<std::byte*>(memory.data), bytes,
                                      window.get(), NCCL_WIN_COLL_SYMMETRIC));
      wait_until_ready("ncclCommWindowRegister", comm);
    });
    state.confirm();
    state.has_had_window = true;
    return *window;
  }
#endif
  throw backend_error(
      state.message(c, "windows need NCCL 2.27 or later, in both header and library"));
}

inline ncclResult_t deregister_handle(ncclComm_t comm, void* handle,
                                      [[maybe_unused]] bool is_window) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  if (is_window) return weak_deregister_window(comm, static_cast<ncclWindow_t>(handle));
#endif
  return ncclCommDeregister(comm, handle);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
