#pragma once

#include <spancl/collectives/detail/communicator_base.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/nccl/detail/local_work.hpp>

#include <chrono>
#include <source_location>
#include <string>

namespace SPANCL_NAMESPACE::detail::bases {

/// What a GPU communicator and a reference to one have in common.
template <class Derived, class Pointer>
class nccl_communicator_base : public communicator_base<Pointer> {
 public:
  /// Returns the CUDA device that this rank runs on. Calls run there whichever device is current,
  /// and leave the current one as it was. Only if that was device 0, and the process has never used
  /// it, this one stays current instead.
  [[nodiscard]] int device() const { return this->state().device; }

  /// Returns NCCL's handle, for raw calls. It is null after a failure that released or lost it.
  [[nodiscard]] ncclComm_t native_handle() const { return this->state().handle->usable(); }

  /// Returns the stream that a call made now would go on.
  [[nodiscard]] cudaStream_t stream() const { return backend_for(operation::query, {}).stream(); }

  /// Waits until `stream()` is idle.
  ///
  /// After the timeout it throws `timeout_error`, and on an error of NCCL's `backend_error`. Both
  /// name the pending call, and fail the communicator. The call cannot be grouped or captured.
  void synchronize(std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::synchronize, .where = where};
    const nccl_backend backend = backend_for(c.kind, where);
    begin_blocking(backend, c);
    backend.wait(c);
  }

  /// Waits until `stream()` is idle for up to `limit`, in place of the timeout. The watchdog also
  /// allows this process that long.
  void synchronize(std::chrono::milliseconds limit,
                   std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::synchronize, .where = where};
    const limit_scope scope(this->state(c.kind, where), c, limit);
    synchronize(where);
  }

  /// Stops the work in flight and fails the communicator, without waiting for other ranks. So it
  /// does with other communicators whose work may be queued behind that.
  ///
  /// A borrowed handle passes to the library, which frees it, so do not use or destroy it again.
  /// The call throws `timeout_error` if NCCL could not stop the work, which can happen on windows
  /// that were registered. It cannot be grouped.
  ///
  /// Another thread may call it, such as a watchdog of your own, and a wait of the library's then
  /// throws. With NCCL before 2.28.7 it frees the handle, so call it only once the rank is stuck.
  void abort(std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::abort, .where = where};
    nccl_state& state = this->state(c.kind, where);
    require_no_batch(state, c);
    const auto memory = state.shared_from_this();  // the thread that this wakes may destroy it
    state.own_handle();
    state.health.fail(state.message(c, "it was aborted"), interruption::abort);
    if (state.can_stop_now()) state.stop();
    if (const std::string cause = state.stop_failure();
        !cause.empty() && state.connections.has_had_window()) {
      throw timeout_error(state.message(c, cause));
    }
  }

 private:
  friend Derived;

  nccl_communicator_base() = default;
  explicit nccl_communicator_base(Pointer state) : communicator_base<Pointer>(state) {}
  [[nodiscard]] nccl_backend backend_for(operation kind, std::source_location where) const {
    return access::backend_of(static_cast<const Derived&>(*this), kind, where);
  }
};

}  // namespace SPANCL_NAMESPACE::detail::bases
