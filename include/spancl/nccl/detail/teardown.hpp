#pragma once

// Every call here can wait for ever inside NCCL or CUDA, so each runs on a thread that can be left
// behind. Functions take several states where one thread drives several devices.

#include <spancl/core/detail/at_exit.hpp>
#include <spancl/nccl/detail/queued_work.hpp>
#include <spancl/nccl/detail/siblings.hpp>
#include <spancl/nccl/detail/waits.hpp>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <source_location>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The handles that no thread has been left with before.
inline handle_list release_handles(std::span<nccl_state* const> states) {
  handle_list all = handles_of(states);
  std::erase_if(all, [](const auto& one) { return !one->release(); });
  return all;
}

inline std::string describe_leak(const nccl_state& state, const call& c,
                                 std::chrono::milliseconds limit) {
  return state.message(
      c, concat("teardown timed out after ", limit,
                ", so the handle is leaked; NCCL waits for every CUDA graph that captured the "
                "communicator to be destroyed, for other communicators' kernels on this device, "
                "and for the other ranks on this node"));
}

inline void abort_all(std::span<nccl_state* const> states, const call& c) {
  for (nccl_state* state : states) {
    stop_work_behind(*state);
    state->handle->sharing.note_stop();
  }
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
  if (!is_overdue && !is_any_stopping())
    throw timeout_error(describe_leak(first, c, limit.timeout()));
  throw timeout_error(
      first.message(c, "the handle is leaked, because " + first.handle->describe_slow_stop(limit)));
}

/// Whether it can only be aborted.
inline bool is_lost(const nccl_state& state) {
  return state.failed() || state.handle->sharing.is_stopped();
}

/// It is short while unwinding: the exception may be why a rank never comes, and is not yet
/// reported.
inline std::chrono::milliseconds closing_limit(const nccl_state& state) {
  constexpr std::chrono::milliseconds longest_unwinding = std::chrono::seconds(10);
  return state.is_unwinding() ? std::min(state.timeout(), longest_unwinding) : state.timeout();
}

/// Unlike `drain`, it accuses no rank and ends no process.
inline void drain_while_unwinding(nccl_state& state, const call& c) {
  const std::chrono::milliseconds limit = closing_limit(state);
  if (work_ends_within(state, limit)) return state.confirm();
  state.health.fail(
      state.message(c, concat("its work did not finish within ", limit,
                              " of an exception, so it was stopped and its output is undefined")));
  throw timeout_error(state.health.cause());
}

/// NCCL leaks the memory of a suspended communicator. Resuming needs all ranks at once.
inline bool needs_resuming(std::span<nccl_state* const> states) {
  const siblings* local = states.front()->handle->in_process.get();
  return states.front()->health.is_suspended() &&
         (local == nullptr || local->count() == states.size() || !local->may_share_this_thread());
}

/// What to do if freeing has not ended when the process exits. Where finalizing is left out, a
/// graph that is never destroyed looks like a rank that finishes later. So it prints `leak` only if
/// no other process can still be at work.
inline std::function<void()> complaint_at_exit(std::span<nccl_state* const> states,
                                               const std::string& leak) {
  const nccl_state& first = *states.front();
  const bool has_all_ranks = std::ssize(states) == first.size;
  if (first.api().version < since::finalize_barrier) return [] {};
  if (has_all_ranks) return [leak] { print_report(leak); };
  if (!first.links.peers()) return [] {};
  return [leak, has_ended = first.links.peers()->end_of_job()] {
    try {
      finishes_in_time(deadline(std::chrono::seconds(2)), [=] {
        if (has_ended()) print_report(leak);
      });
    } catch (...) {  // without the store, nothing is known
    }
  };
}

/// Frees handles whose work has ended.
///
/// NCCL waits there until the host's other ranks are freeing theirs too. They may be finishing
/// later, or first need this rank on another communicator, so that goes on in the background. A
/// process that succeeds waits for it at exit, since they may be using its proxy thread.
inline void free_all(std::span<nccl_state* const> states, const call& c) {
  nccl_state& first = *states.front();
  const bool resumes = needs_resuming(states);
  const handle_list all = release_handles(states);
  const deadline limit(closing_limit(first));
  const std::string leak = describe_leak(first, c, limit.timeout());
  if (!resumes &&
      !finishes_in_time(
          limit, first.device, [all] { finalize_handles(all); }, [all] { destroy_handles(all); })) {
    throw timeout_error(first.fail_and_explain(leak, watch_link::reason::timeout));
  }
  const auto running =
      std::make_shared<const std::function<void()>>(complaint_at_exit(states, leak));
  const auto destroy = [all, resumes, running] {
    if (resumes) {
      resume_handles(all);
      finalize_handles(all);
    }
    destroy_handles(all);
  };
  const deadline brief(
      std::min<std::chrono::milliseconds>(limit.timeout() / 4, std::chrono::seconds(2)));
  if (!finishes_in_time(brief, first.device, destroy)) await_at_exit(running, limit);
}

/// Flushes and frees, or aborts if any has failed. Throws if work was lost or a handle leaked.
inline void close_all(std::span<nccl_state* const> states, const call& c) {
  const nccl_state& first = *states.front();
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
  const auto is_any_lost = [&] {
    return std::any_of(states.begin(), states.end(), [](auto* one) { return is_lost(*one); });
  };
  try {
    for (nccl_state* state : states) {
      if (is_any_lost()) break;
      first.is_unwinding() ? drain_while_unwinding(*state, c) : drain(*state, c);
    }
  } catch (const error&) {
    try {
      abort_all(states, c);
    } catch (const error&) {  // the first error is the cause
    }
    throw;
  }
  is_any_lost() ? abort_all(states, c) : free_all(states, c);
}

/// Closes for good: later calls through a `communicator_ref` throw.
inline void tear_down(std::span<nccl_state* const> states, std::source_location where) {
  std::vector<const siblings*> ranks;
  for (const nccl_state* state : states) {
    state->roster.remove(*state);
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
    ranks.front()->await_closed(first.usual_timeout());
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
