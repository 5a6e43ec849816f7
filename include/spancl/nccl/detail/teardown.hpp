#pragma once

// Every call here can wait for ever inside NCCL or CUDA, so each runs on a thread that can be left
// behind. Functions take several states where one thread drives several devices.

#include <spancl/nccl/detail/siblings.hpp>
#include <spancl/nccl/detail/waits.hpp>

#include <algorithm>
#include <chrono>
#include <source_location>
#include <span>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The handles that no thread has been left with before.
inline handle_list release_handles(std::span<nccl_state* const> states) {
  handle_list all = handles_of(states);
  std::erase_if(all, [](const auto& one) { return !one->release(); });
  return all;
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
  for (const nccl_state* state : states) state->handle->sharing.note_stop();
  const handle_list all = release_handles(states);
  if (all.empty()) return;
  const nccl_state& first = *states.front();
  const deadline limit = first.stop_deadline();
  const auto is_any_stopping = [all] {
    return std::any_of(all.begin(), all.end(), [](const auto& one) { return one->is_stopping(); });
  };
  const auto abort = [all, is_any_stopping] {
    poll_until(std::chrono::milliseconds::max(), [&] { return !is_any_stopping(); });
    abort_handles(all);
  };
  // The time to stop has been given once already.
  const bool is_overdue = std::any_of(all.begin(), all.end(), [](const auto& one) {
    return one->is_stopping() && !one->stop_failure().empty();
  });
  if (finishes_in_time(is_overdue ? deadline({}) : limit, all.front()->device, abort)) return;
  if (!is_overdue && !is_any_stopping()) report_leak(first, c, limit);
  throw timeout_error(
      first.message(c, "the handle is leaked, because " + first.handle->describe_slow_stop(limit)));
}

/// Flushes and frees, or aborts if any has failed. Throws if work was lost or a handle leaked.
inline void close_all(std::span<nccl_state* const> states, const call& c) {
  nccl_state& first = *states.front();
  if (!first.handle->is_owned()) {
    // Freeing waits for the device, where a failed communicator's kernel may never end.
    const bool frees_staging =
        !first.failed() && first.handle->usable() != nullptr && first.handle->staging.size() != 0;
    release_handles(states);
    if (!frees_staging) return;
    finishes_in_time(first.new_deadline(), first.device,
                     [held = first.handle] { held->staging.free(); });
    return;
  }
  if (first.is_unwinding() ||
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
  const handle_list all = release_handles(states);
  if (!finishes_in_time(limit, first.device, [all] { destroy_handles(all); })) {
    first.health.fail("its teardown timed out");
    report_leak(first, c, limit);
  }
}

/// Closes for good: later calls through a `communicator_ref` throw.
inline void tear_down(std::span<nccl_state* const> states, std::source_location where) {
  std::vector<const siblings*> ranks;
  for (const nccl_state* state : states) {
    const nccl_handle& handle = *state->handle;
    if (handle.in_process && !handle.is_released()) ranks.push_back(handle.in_process.get());
  }
  for (const siblings* each : ranks) each->note_closing();
  const auto finish = [&] {
    for (const siblings* each : ranks) each->note_closed();
    for (nccl_state* state : states) state->mark_closed();
  };
  try {
    close_all(states, {.kind = operation::close, .where = where});
  } catch (...) {
    finish();
    throw;
  }
  finish();
  const nccl_state& first = *states.front();
  if (ranks.size() == 1 && !first.is_unwinding())
    ranks.front()->await_closed(first.settings.timeout);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
