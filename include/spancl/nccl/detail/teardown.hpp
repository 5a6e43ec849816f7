#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/library.hpp>
#include <spancl/nccl/detail/state.hpp>

#include <nccl.h>

#include <atomic>
#include <cstdio>
#include <exception>
#include <source_location>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace spancl::inline v1::detail {

// Every call here can wait for ever inside NCCL or CUDA, so each runs on a thread that can be left
// behind. Functions take several states where one thread drives several devices.

using resource_list = std::vector<std::shared_ptr<nccl_resources>>;

/// Waits, without limit, until a non-blocking communicator has nothing in progress.
template <class = deferred>
void settle(const char* function, ncclComm_t handle) {
  ncclResult_t now = ncclSuccess;
  poll_until(deadline(std::chrono::milliseconds::max()),
             [&] { return (now = state_of(handle)) != ncclInProgress; });
  check(function, now);
}

/// Calls `action` on each with its device current, in one NCCL group if there are several.
template <class Action>
void for_each_grouped(const char* function, const resource_list& all, Action action) {
  const bool is_group = all.size() > 1;
  if (is_group) check("ncclGroupStart", ncclGroupStart());
  ncclResult_t failure = ncclSuccess;
  for (const auto& one : all) {
    const ncclResult_t result =
        cudaSetDevice(one->device) == cudaSuccess ? action(*one) : ncclUnhandledCudaError;
    if (failure == ncclSuccess && result != ncclInProgress) failure = result;
  }
  const ncclResult_t ended = is_group ? ncclGroupEnd() : ncclSuccess;
  check(function, failure != ncclSuccess ? failure : ended);
}

template <class = deferred>
void free_staging(nccl_resources& one) {
  if (one.staging != nullptr) static_cast<void>(cudaFreeHost(std::exchange(one.staging, nullptr)));
  one.staging_bytes = 0;
}

template <class = deferred>
void abort_handles(const resource_list& all) noexcept {
  try {
    for_each_grouped("ncclCommAbort", all, [](nccl_resources& one) {
      return ncclCommAbort(std::exchange(one.handle, nullptr));
    });
  } catch (...) {  // nothing else is left to try
  }
  for (const auto& one : all) free_staging(*one);
}

template <class = deferred>
void destroy_handles(const resource_list& all) {
  try {
    for_each_grouped("ncclCommFinalize", all,
                     [](nccl_resources& one) { return ncclCommFinalize(one.handle); });
    for (const auto& one : all) settle("ncclCommFinalize", one->handle);
  } catch (...) {
    abort_handles(all);
    throw;
  }
  for (const auto& one : all) {
    check("ncclCommDestroy", ncclCommDestroy(std::exchange(one->handle, nullptr)));
  }
  for (const auto& one : all) free_staging(*one);
}

/// Takes the resources away from the states that still have them.
template <class = deferred>
resource_list take_resources(std::span<nccl_state* const> states) {
  resource_list taken;
  for (nccl_state* state : states) {
    if (state->resources) taken.push_back(state->resources);
    state->abandon();
  }
  return taken;
}

/// Stopping follows a failure that may already have taken the whole timeout.
template <class = deferred>
deadline stop_deadline(const nccl_state& state) {
  return deadline(
      std::min<std::chrono::milliseconds>(state.settings.timeout, std::chrono::seconds(30)));
}

template <class = deferred>
[[noreturn]] void report_leak(const nccl_state& state, const call& c, const deadline& limit) {
  throw timeout_error(state.message(
      c, concat("teardown timed out after ", limit.timeout(),
                ", so the handle is leaked; NCCL waits for every CUDA graph that captured the "
                "communicator to be destroyed, for other communicators' kernels on this device, "
                "and for the other ranks on this node")));
}

/// Set once a relative that shares NCCL's resources has been stopped, which stops them all.
inline std::atomic<bool>* stop_flag_of(const nccl_state& state) {
  return static_cast<std::atomic<bool>*>(state.kin.stop_flag.get());
}

inline void warn_relatives(const nccl_state& state) {
  if (auto* flag = stop_flag_of(state)) *flag = true;
}

template <class = deferred>
void abort_all(std::span<nccl_state* const> states, const call& c) {
  for (const nccl_state* state : states) warn_relatives(*state);
  const resource_list all = take_resources(states);
  if (all.empty()) return;
  const deadline limit = stop_deadline(*states.front());
  if (!finishes_in_time(limit, all.front()->device, [all] { abort_handles(all); })) {
    report_leak(*states.front(), c, limit);
  }
}

/// Revoking keeps the handle, for `shrink`, and does not wait for graphs as aborting does.
template <class = deferred>
bool try_revoke([[maybe_unused]] nccl_state& state) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
  if (!state.has(since::revoke)) return false;
  warn_relatives(state);
  const auto revoke = [held = state.resources] {
    static_cast<void>(weak_revoke(held->handle, NCCL_REVOKE_DEFAULT));
    settle("ncclCommRevoke", held->handle);
  };
  try {
    if (!finishes_in_time(stop_deadline(state), state.device, revoke)) state.abandon();
  } catch (
      const backend_error&) {  // an earlier error stays on the handle, but its work has stopped
  }
  return true;
#else
  return false;
#endif
}

template <class = deferred>
void stop_owned(nccl_state& state) noexcept {
  if (!state.is_owned || state.handle == nullptr || std::exchange(state.is_stopped, true)) return;
  try {
    nccl_state* const only = &state;
    if (!try_revoke(state)) abort_all({&only, 1}, {.kind = operation::close});
  } catch (...) {  // the kernels have been told to quit; the rest ends when the graphs have gone
  }
}

/// Waits for the work in flight without entering NCCL, so that it can still be stopped. The
/// caller's streams may have been destroyed by now, so this waits for the whole device.
template <class = deferred>
void drain(nccl_state& state, const call& c, const deadline& limit) {
  const auto wait = [] { check("cudaDeviceSynchronize", cudaDeviceSynchronize()); };
  if (!finishes_in_time(limit, state.device, wait)) state.time_out(c);
  if (!poll_until(limit, [&] { return state.is_settled(c); })) state.time_out(c);
}

/// Flushes and frees, or aborts if any has failed. Throws if work was lost or a handle leaked.
template <class = deferred>
void close_all(std::span<nccl_state* const> states, const call& c) {
  nccl_state& first = *states.front();
  if (!first.is_owned) {
    const resource_list all = take_resources(states);
    // Freeing waits for the device, where a failed communicator's kernel may never end.
    if (all.empty() || first.failed()) return;
    finishes_in_time(first.new_deadline(), first.device, [all] { free_staging(*all.front()); });
    return;
  }
  if (std::uncaught_exceptions() > first.exceptions_at_creation ||
      std::any_of(states.begin(), states.end(), [](auto* one) { return one->failed(); })) {
    abort_all(states, c);
    return;
  }
  const deadline limit = first.new_deadline();
  try {
    for (nccl_state* state : states) drain(*state, c, limit);
  } catch (const error&) {
    try {
      abort_all(states, c);
    } catch (const error&) {  // the first error is the cause
    }
    throw;
  }
  const resource_list all = take_resources(states);
  if (!finishes_in_time(limit, first.device, [all] { destroy_handles(all); })) {
    first.mark_failed("its teardown timed out");
    report_leak(first, c, limit);
  }
}

/// Closes for good: later calls through a `communicator_ref` throw.
template <class = deferred>
void close_states(std::span<nccl_state* const> states, std::source_location where) {
  const auto finish = [&] {
    for (nccl_state* state : states) {
      state->lifecycle = nullptr;
      state->stream_after_failure.reset();
      state->peers.reset();
      state->mark_failed("it was closed");
    }
  };
  try {
    close_all(states, {.kind = operation::close, .where = where});
  } catch (...) {
    finish();
    throw;
  }
  finish();
}

/// For destructors, which have no other way to tell.
template <class Action>
void report_instead_of_throwing(Action action) noexcept {
  try {
    action();
  } catch (const std::exception& failure) {
    // At exit the CUDA runtime may have gone first, and the process is about to free it all.
    if (int device = 0; cudaGetDevice(&device) == cudaErrorCudartUnloading) return;
    static_cast<void>(std::fprintf(stderr, "spancl: %s\n", failure.what()));
  }
}

template <class = deferred>
void retire(nccl_state& state) noexcept {
  nccl_state* const only = &state;
  report_instead_of_throwing([&] { close_states({&only, 1}, {}); });
}

/// From now on the state has something of its own to stop and to free.
template <class Deferred = deferred>
void manage(nccl_state& state) {
  static constexpr nccl_lifecycle lifecycle{stop_owned<Deferred>, retire<Deferred>};
  state.lifecycle = &lifecycle;
}

}  // namespace spancl::inline v1::detail
