#pragma once

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/stopping.hpp>

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <source_location>
#include <span>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

// Every call here can wait for ever inside NCCL or CUDA, so each runs on a thread that can be left
// behind. Functions take several states where one thread drives several devices.

inline void finalize_handles(const resource_list& all) {
  try {
    for_each_in_nccl_group("ncclCommFinalize", all,
                           [](nccl_resources& one) { return ncclCommFinalize(one.handle); });
    for (const auto& one : all) wait_until_ready("ncclCommFinalize", one->handle);
  } catch (...) {
    abort_handles(all);
    throw;
  }
}

inline void destroy_handles(const resource_list& all) {
  // Where finalizing waits for the host's other ranks, a thread that frees several of them one by
  // one would wait for itself. Destroying leaves the wait to the process's last rank.
  if (loaded_nccl_version() < since::finalize_barrier) finalize_handles(all);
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
  const auto is_any_stopping = [all] {
    return std::any_of(all.begin(), all.end(), [](const auto& one) { return is_stopping(*one); });
  };
  const auto abort = [all, is_any_stopping] {
    poll_until(std::chrono::milliseconds::max(), [&] { return !is_any_stopping(); });
    abort_handles(all);
  };
  // The time to stop has been given once already.
  const bool is_overdue = std::any_of(all.begin(), all.end(), [](const auto& one) {
    return is_stopping(*one) && !one->stop_failure.empty();
  });
  if (finishes_in_time(is_overdue ? deadline({}) : limit, all.front()->device, abort)) return;
  const nccl_state& first = *states.front();
  if (!is_overdue && !is_any_stopping()) report_leak(first, c, limit);
  throw timeout_error(
      first.message(c, "the handle is leaked, because " + describe_stop_timeout(first, limit)));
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
  std::vector<siblings> ranks;
  for (const nccl_state* state : states) {
    if (state->resources) ranks.emplace_back(state->resources->in_process).note_closing();
  }
  const auto finish = [&] {
    for (const siblings& each : ranks) each.note_closed();
    for (nccl_state* state : states) {
      state->shared_stop.reset();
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
  const nccl_state& first = *states.front();
  if (ranks.size() == 1 && std::uncaught_exceptions() <= first.exceptions_at_creation) {
    ranks.front().await_closed(first.settings.timeout);
  }
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
