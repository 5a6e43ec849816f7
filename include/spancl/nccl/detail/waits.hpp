#pragma once

// The ways in which the GPU backend blocks the host. Each has a deadline.

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/handle_list.hpp>
#include <spancl/nccl/detail/marker.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline const char* advice_on_backlog(const nccl_state& state) {
  const bool has_backlog = state.history.recorded() - state.progress.confirmed() > 1;
  return has_backlog && !state.watches_completion() && state.progress.own_limit().count() == 0
             ? " (for a long backlog, use watch::completion or synchronize(limit))"
             : "";
}

/// True once NCCL has nothing in progress. Throws if it reports an error.
inline bool is_ready(nccl_state& state, const call& c) {
  if (state.health.is_interrupted()) state.require_usable(c);
  const ncclResult_t now = state.handle->poll();
  if (now != ncclSuccess && now != ncclInProgress)
    state.fail_with(c, state.api().describe("NCCL's work in the background", now), now);
  return now == ncclSuccess;
}

/// Until this returns, a non-blocking communicator's kernel may not be on its stream.
inline void await_launch(nccl_state& state, const call& c) {
  if (!poll_until(state.timeout(), [&] { return is_ready(state, c); }))
    state.time_out(c, " while NCCL was connecting or launching");
}

/// Waits until `stream` is idle, watching for errors that NCCL finds meanwhile.
inline void wait_for_stream(nccl_state& state, cudaStream_t stream, const call& c) {
  const activity_scope scope(state.progress, activity::waiting);
  const device_guard guard(state.device);
  const capture_exemption exemption;
  const auto is_idle = [&] {
    if (!is_ready(state, c)) return false;
    const cudaError_t result = cudaStreamQuery(as_nccl_reads(stream));
    if (result == cudaErrorNotReady) return false;
    if (result != cudaSuccess) {
      state.fail_with(c, describe_cuda_failure("work on the stream", result), result);
    }
    // A kernel that gave up also leaves the stream idle.
    return is_ready(state, c);
  };
  // Where calls are seen to finish, each has the timeout to itself.
  const bool times_each = state.watches_completion() && state.progress.own_limit().count() == 0;
  std::uint64_t oldest = 0;
  const auto has_moved = [&] { return times_each && state.progress.unfinished() > oldest; };
  for (bool is_done = false; !is_done;) {
    oldest = std::max(oldest, state.progress.unfinished());
    if (!poll_until(state.timeout(), [&] { return (is_done = is_idle()) || has_moved(); }))
      state.time_out(c, advice_on_backlog(state));
  }
  if (state.handle->sharing.is_stopped()) {
    state.fail_with(
        c,
        "its work was stopped with that of a communicator that shares its resources (split_share)",
        0);
  }
  state.confirm();
}

/// Runs NCCL calls on the communicators that may wait for other ranks without limit. If they do not
/// end in time, the handles are lost. `work` and `undo` are as for `finishes_in_time`.
inline void run_bounded(std::span<nccl_state* const> states, const call& c,
                        std::function<void()> work, std::function<void()> undo = {}) {
  nccl_state& first = *states.front();
  const activity_scope scope(first.progress, activity::waiting);
  const handle_list held = handles_of(states);
  const auto run = [held, task = std::move(work)] {
    task();
    for (const auto& one : held) one->wait_until_ready("NCCL's work in the background");
  };
  // If a late rank lets the thread go on, nobody else could stop what it launches.
  const auto clean_up = [held, is_owned = first.handle->is_owned(), task = std::move(undo)] {
    if (is_owned) abort_handles(held);
    if (task) task();
  };
  // An abort may first make NCCL return, and the handle is then not lost.
  const deadline limit = first.deadline_for(c, std::chrono::seconds(1));
  try {
    if (finishes_in_time(limit, first.device, run, clean_up)) return;
  } catch (const backend_error& failure) {
    first.fail_with(c, failure.what(), failure.code());
  }
  for (const auto& one : held) one->release();
  // The thread may be running the caller's instance of a template.
  keep_loaded(c.where.file_name());
  first.time_out(c, " inside NCCL, which still holds the handle, so it is leaked");
}

inline void run_bounded(nccl_state& state, const call& c, std::function<void()> work,
                        std::function<void()> undo = {}) {
  nccl_state* const only = &state;
  run_bounded({&only, 1}, c, std::move(work), std::move(undo));
}

/// Runs a blocking form that may have to connect, and waits for it. `launch` runs on a thread that
/// may outlive the callers' streams, so each rank gets one of its own. Earlier work must have
/// ended, since it could not be stopped once that thread is stuck inside NCCL.
inline void run_first_time(std::span<nccl_state* const> states, const call& c,
                           const std::function<ncclResult_t(nccl_handle&, cudaStream_t)>& launch) {
  std::vector<stream_share> streams;
  for (nccl_state* state : states) {
    streams.push_back(create_stream(state->device, false));
    if (state->links.trace()) state->launching(streams.back().get());
  }
  run_bounded(states, c, [all = handles_of(states), streams, launch] {
    auto next = streams.begin();
    for_each_in_nccl_group("NCCL's call", all,
                           [&](nccl_handle& one) { return launch(one, (next++)->get()); });
  });
  for (std::size_t at = 0; at < states.size(); ++at) {
    if (states[at]->links.trace()) states[at]->launched(streams[at].get());
    states[at]->connections.note_run(c);
  }
  for (std::size_t at = 0; at < states.size(); ++at)
    wait_for_stream(*states[at], streams[at].get(), c);
}

/// Waits for the work in flight on all streams, in such a way that it can still be stopped.
inline void drain(nccl_state& state, const call& c) {
  if (state.health.is_suspended()) return;
  await_launch(state, c);
  const stream_share own = create_stream(state.device, false);
  run_bounded(state, c, marker_on(state, own));
  // The copies of a composed call, and those of a communicator of one rank, are no kernels of
  // NCCL's.
  const stream_share& made = state.policy_stream();
  const device_guard guard(state.device);
  if (made.use_count() != 0 && !is_capturing(made.get())) wait_for_stream(state, made.get(), c);
  wait_for_stream(state, own.get(), c);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
