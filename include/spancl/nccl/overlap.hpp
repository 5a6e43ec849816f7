#pragma once

#include <spancl/detail/cuda/stream_fork.hpp>
#include <spancl/nccl/communicator.hpp>

#include <cuda_runtime_api.h>

#include <concepts>
#include <memory>
#include <source_location>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {

/// A handle to communication that runs beside a stream of the caller's.
///
/// `overlap` makes it, and it can be moved but not copied. It uses one event and never blocks the
/// host. It can be captured, if it is joined before the capture ends.
class [[nodiscard]] overlapped {
 public:
  overlapped(const overlapped&) = delete;
  overlapped& operator=(const overlapped&) = delete;
  /// Takes over the other handle, and with it the duty to join.
  overlapped(overlapped&&) noexcept = default;

  /// Joins what this handle has forked, and then takes over the other.
  overlapped& operator=(overlapped&& other) noexcept {
    if (this == &other) return *this;
    detail::report_instead_of_throwing([&] { join(); });
    event_ = std::move(other.event_);
    state_ = std::move(other.state_);
    device_ = other.device_;
    side_ = other.side_;
    caller_ = other.caller_;
    is_pending_ = other.is_pending_;
    return *this;
  }

  /// Joins what has been forked.
  ~overlapped() {
    detail::report_instead_of_throwing([&] { join(); });
  }

  /// Makes the communicator's stream wait for the work that is now on the caller's, and runs
  /// `body`.
  ///
  /// `body` makes calls on the communicator's stream. One on any third stream would be ordered with
  /// nothing, and is an `argument_error`. If `body` throws, `join` still waits for what it had
  /// enqueued. The call cannot be grouped, though `body` may call `grouped`.
  template <std::invocable Body>
  void fork(Body&& body, std::source_location where = std::source_location::current()) {
    if (!state_) detail::refuse_value("overlap", where, "the handle was moved from");
    const detail::call call{.kind = detail::operation::overlap, .where = where};
    state_->require_usable(call);
    detail::require_no_batch(*state_, call);
    record(caller_);
    wait(side_);
    try {
      const detail::open_fork scope(*state_->scopes, caller_, side_, where);
      std::forward<Body>(body)();
    } catch (...) {
      // What the body did enqueue still uses the caller's buffers.
      detail::report_instead_of_throwing([&] { mark_pending(); });
      throw;
    }
    mark_pending();
  }

  /// Makes the caller's stream wait for all that has been forked. More may be forked afterwards.
  void join() {
    if (state_ && std::exchange(is_pending_, false)) wait(caller_);
  }

 private:
  friend detail::access;

  using destroy = detail::destroy_on<cudaEvent_t, cudaEventDestroy>;

  overlapped(const detail::nccl_backend& backend, cudaStream_t caller)
      : state_(backend.state().keep_open()),
        device_(backend.state().device),
        side_(detail::as_nccl_reads(backend.stream())),
        caller_(caller) {
    const detail::device_guard guard(device_);
    cudaEvent_t event = nullptr;
    detail::check_cuda("cudaEventCreateWithFlags",
                       cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    event_ = {event, destroy{device_}};
  }

  // One event serves both directions, because a wait takes the event as it is at that moment.
  void record(cudaStream_t stream) const {
    const detail::device_guard guard(device_);
    detail::check_cuda("cudaEventRecord", cudaEventRecord(event_.get(), stream));
  }

  void wait(cudaStream_t stream) const {
    const detail::device_guard guard(device_);
    detail::check_cuda("cudaStreamWaitEvent", cudaStreamWaitEvent(stream, event_.get(), 0));
  }

  void mark_pending() {
    record(side_);
    is_pending_ = true;
  }

  std::shared_ptr<detail::communicator_state> state_;
  int device_;
  cudaStream_t side_;
  cudaStream_t caller_;
  std::unique_ptr<CUevent_st, destroy> event_;
  bool is_pending_ = false;
};

/// Returns a handle for forking from `stream` to `comm.stream()` several times, and joining once.
///
/// Nothing overlaps unless the two streams differ. The call cannot be grouped.
template <class Comm>
overlapped overlap(const Comm& comm, cudaStream_t stream,
                   std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm>) {
    const detail::call call{.kind = detail::operation::overlap, .where = where};
    const detail::nccl_backend backend = detail::backend_of(comm, call.kind, where);
    backend.state().require_usable(call);
    detail::require_no_batch(backend.state(), call);
    return detail::access::make<overlapped>(backend, stream);
  } else {
    __builtin_unreachable();
  }
}

/// Runs the calls of `body` on `comm.stream()`, after the work that is now on `stream`.
///
/// Later work on `stream` runs beside those calls, until the result is joined or destroyed. A
/// call in `body` on any third stream, such as a child's own, is an `argument_error`. The
/// call does not block, and can be captured. It cannot be grouped, though `body` may call
/// `grouped`.
template <class Comm, std::invocable Body>
overlapped overlap(const Comm& comm, cudaStream_t stream, Body&& body,
                   std::source_location where = std::source_location::current()) {
  overlapped handle = spancl::overlap(comm, stream, where);
  handle.fork(std::forward<Body>(body), where);
  return handle;
}

}  // namespace SPANCL_NCCL_NAMESPACE
