#pragma once

// Ending the work that a failed communicator has in flight. NCCL can wait for ever in doing so, so
// that happens on a thread which can be left behind.

#include <spancl/core/detail/thread.hpp>
#include <spancl/nccl/detail/resources.hpp>
#include <spancl/nccl/detail/state.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline void abort_handles(const resource_list& all) noexcept {
  try {
    for_each_in_nccl_group("ncclCommAbort", all, [](nccl_resources& one) {
      return one.handle != nullptr ? ncclCommAbort(std::exchange(one.handle, nullptr))
                                   : ncclSuccess;
    });
  } catch (...) {  // nothing else is left to try
  }
  for (const auto& one : all) free_staging(*one);
}

/// Revoking keeps the handle, for `shrink`, and does not wait for graphs as aborting does.
inline void revoke_handle([[maybe_unused]] ncclComm_t handle) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
  static_cast<void>(weak_revoke(handle, NCCL_REVOKE_DEFAULT));
  // An earlier error stays on the handle, but its work has stopped.
  poll_until(std::chrono::milliseconds::max(), [&] { return state_of(handle) != ncclInProgress; });
#endif
}

/// Stopping follows a failure that may already have taken the whole timeout.
inline deadline stop_deadline(const nccl_state& state) {
  return deadline(
      std::min<std::chrono::milliseconds>(state.settings.timeout, std::chrono::seconds(30)));
}

inline bool is_stopping(const nccl_resources& one) { return one.has_stopped && !*one.has_stopped; }

inline bool is_stopping(nccl_state& state) {
  const std::lock_guard lock(state.mutex);
  return state.resources && is_stopping(*state.resources);
}

/// Starts to revoke, or where NCCL cannot, to abort a handle that the library owns.
inline void begin_stop(nccl_state& state) noexcept {
  const std::lock_guard lock(state.mutex);
  const bool revokes = state.has(since::revoke);
  if (state.handle == nullptr || state.is_stopped || (!revokes && !state.is_owned)) return;
  try {
    const auto done = std::make_shared<std::atomic<bool>>(false);
    if (state.shared_stop) *state.shared_stop = true;
    start_thread([held = state.resources, done, revokes]() mutable {
      const capture_exemption exemption;
      static_cast<void>(cudaSetDevice(held->device));
      revokes ? revoke_handle(held->handle) : abort_handles({held});
      held.reset();
      *done = true;
    }).detach();
    state.resources->has_stopped = done;
    state.is_stopped = true;
    if (!revokes) state.handle = nullptr;
  } catch (const std::exception& failure) {
    state.resources->stop_failure = concat("its kernels may still be running: ", failure.what());
  }
}

inline std::string describe_stop_timeout(const nccl_state& state, const deadline& limit) {
  return concat("NCCL has not stopped its work after ", limit.timeout(),
                ", so its kernels may still be running and blocking their streams; NCCL cannot "
                "stop some collectives on windows, and waits for the other ranks on this node",
                state.has(since::revoke) ? "" : " and for every CUDA graph that captured it");
}

/// Leaves the reason for `stop_failure` if the time runs out.
inline void await_stop(nccl_state& state, const deadline& limit) {
  const std::lock_guard lock(state.mutex);
  if (!state.resources || !state.resources->stop_failure.empty()) return;
  if (poll_until(limit.remaining(), [&] { return !is_stopping(state); })) return;
  state.handle = nullptr;
  state.resources->stop_failure = describe_stop_timeout(state, limit);
}

inline void stop_owned(nccl_state& state) noexcept {
  const std::lock_guard lock(state.mutex);
  if (!state.is_owned || state.is_stopped) return;
  begin_stop(state);
  // A revoke can wait for those of the process's other ranks, which this thread has yet to start.
  if (state.handle != nullptr && state.resources->in_process.may_share_this_thread()) return;
  try {
    await_stop(state, stop_deadline(state));
  } catch (const std::exception&) {  // no memory for the message
  }
}

/// Stops several ranks of one communicator from one thread.
inline void stop_together(std::span<nccl_state* const> states) {
  for (nccl_state* state : states) begin_stop(*state);
  const deadline limit = stop_deadline(*states.front());
  for (nccl_state* state : states) await_stop(*state, limit);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
