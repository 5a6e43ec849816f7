#pragma once

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/resources.hpp>
#include <spancl/nccl/detail/state.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <source_location>
#include <span>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

// Every call here can wait for ever inside NCCL or CUDA, so each runs on a thread that can be left
// behind. Functions take several states where one thread drives several devices.

inline void abort_handles(const resource_list& all) noexcept {
  try {
    for_each_in_nccl_group("ncclCommAbort", all, [](nccl_resources& one) {
      return ncclCommAbort(std::exchange(one.handle, nullptr));
    });
  } catch (...) {  // nothing else is left to try
  }
  for (const auto& one : all) free_staging(*one);
}

inline void destroy_handles(const resource_list& all) {
  try {
    for_each_in_nccl_group("ncclCommFinalize", all,
                           [](nccl_resources& one) { return ncclCommFinalize(one.handle); });
    for (const auto& one : all) wait_until_ready("ncclCommFinalize", one->handle);
  } catch (...) {
    abort_handles(all);
    throw;
  }
  for (const auto& one : all) {
    check_nccl("ncclCommDestroy", ncclCommDestroy(std::exchange(one->handle, nullptr)));
  }
  for (const auto& one : all) free_staging(*one);
}

/// Gives up a handle that another thread may be using. NCCL may not be told from this one.
inline void abandon(nccl_state& state) noexcept {
  const std::lock_guard lock(state.mutex);
  state.handle = nullptr;
  state.resources.reset();
}

/// Takes the resources away from the states that still have them.
inline resource_list take_resources(std::span<nccl_state* const> states) {
  resource_list taken;
  for (nccl_state* state : states) {
    const std::lock_guard lock(state->mutex);
    if (state->resources) taken.push_back(state->resources);
    abandon(*state);
  }
  return taken;
}

/// Stopping follows a failure that may already have taken the whole timeout.
inline deadline stop_deadline(const nccl_state& state) {
  return deadline(
      std::min<std::chrono::milliseconds>(state.settings.timeout, std::chrono::seconds(30)));
}

[[noreturn]] inline void report_leak(const nccl_state& state, const call& c,
                                     const deadline& limit) {
  throw timeout_error(state.message(
      c, concat("teardown timed out after ", limit.timeout(),
                ", so the handle is leaked; NCCL waits for every CUDA graph that captured the "
                "communicator to be destroyed, for other communicators' kernels on this device, "
                "and for the other ranks on this node")));
}

inline void abort_all(std::span<nccl_state* const> states, const call& c) {
  for (const nccl_state* state : states) {
    if (state->shared_stop) *state->shared_stop = true;
  }
  const resource_list all = take_resources(states);
  if (all.empty()) return;
  const deadline limit = stop_deadline(*states.front());
  if (!finishes_in_time(limit, all.front()->device, [all] { abort_handles(all); })) {
    report_leak(*states.front(), c, limit);
  }
}

/// Revoking keeps the handle, for `shrink`, and does not wait for graphs as aborting does.
inline bool try_revoke([[maybe_unused]] nccl_state& state) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
  if (!state.has(since::revoke)) return false;
  if (state.shared_stop) *state.shared_stop = true;
  const auto revoke = [held = state.resources] {
    static_cast<void>(weak_revoke(held->handle, NCCL_REVOKE_DEFAULT));
    wait_until_ready("ncclCommRevoke", held->handle);
  };
  try {
    if (!finishes_in_time(stop_deadline(state), state.device, revoke)) abandon(state);
  } catch (
      const backend_error&) {  // an earlier error stays on the handle, but its work has stopped
  }
  return true;
#else
  return false;
#endif
}

inline void stop_owned(nccl_state& state) noexcept {
  const std::lock_guard lock(state.mutex);
  if (!state.is_owned || state.handle == nullptr || std::exchange(state.is_stopped, true)) return;
  try {
    nccl_state* const only = &state;
    if (!try_revoke(state)) abort_all({&only, 1}, {.kind = operation::close});
  } catch (...) {  // the kernels have been told to quit; the rest ends when the graphs have gone
  }
}

/// Waits for the work in flight without entering NCCL, so that it can still be stopped. The
/// caller's streams may have been destroyed by now, so this waits for the whole device.
inline void drain(nccl_state& state, const call& c, const deadline& limit) {
  const activity_scope scope(state, activity::waiting);
  const auto wait = [] { check_cuda("cudaDeviceSynchronize", cudaDeviceSynchronize()); };
  if (!finishes_in_time(limit, state.device, wait)) state.time_out(c);
  if (!poll_until(limit.remaining(), [&] { return state.is_ready(c); })) state.time_out(c);
  state.confirm();
}

/// Flushes and frees, or aborts if any has failed. Throws if work was lost or a handle leaked.
inline void close_all(std::span<nccl_state* const> states, const call& c) {
  nccl_state& first = *states.front();
  if (!first.is_owned) {
    const resource_list all = take_resources(states);
    // Freeing waits for the device, where a failed communicator's kernel may never end.
    if (all.empty() || !first.has_staged || first.failed()) return;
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
inline void tear_down(std::span<nccl_state* const> states, std::source_location where) {
  const auto finish = [&] {
    for (nccl_state* state : states) {
      state->is_closed = true;
      state->policy_stream.reset();
      state->root_policies.reset();
      state->completions.reset();
      state->unlink();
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

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
