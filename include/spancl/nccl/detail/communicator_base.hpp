#pragma once

#include <spancl/collectives/detail/communicator_base.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/nccl/detail/backend.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE::detail::bases {

/// What a GPU communicator and a reference to one have in common.
template <class Derived, class Pointer>
class nccl_communicator_base : public communicator_base<Pointer> {
 public:
  /// The CUDA device that this rank runs on.
  [[nodiscard]] int device() const { return this->state().device; }

  /// NCCL's handle, for raw calls. Null after a failure that released or lost it.
  [[nodiscard]] ncclComm_t native_handle() const { return this->state().handle; }

  /// The stream that a call made now would go on.
  [[nodiscard]] cudaStream_t stream() const { return backend_for(operation::query, {}).stream(); }

  /// Waits until `stream()` is idle. At the deadline, or on an error of NCCL's, it fails the
  /// communicator and throws, naming the pending call. Cannot be grouped or captured.
  void synchronize(std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::synchronize, .where = where};
    const nccl_backend backend = backend_for(c.kind, where);
    begin_blocking(backend, c);
    backend.wait(c);
  }

  /// Stops the work in flight and fails the communicator, without waiting for other ranks.
  /// A borrowed handle passes to the library, which frees it: do not use or destroy it again.
  void abort(std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::abort, .where = where};
    nccl_state& state = this->state(c.kind, where);
    require_no_batch(state, c);
    state.mark_failed(state.message(c, "it was aborted"));
    state.is_owned = state.is_owned || state.handle != nullptr;
    state.stop();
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
