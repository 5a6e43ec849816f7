#pragma once

// The ways in which the GPU backend blocks the host. Each has a deadline.

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/handle_list.hpp>

#include <functional>
#include <span>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Waits until `stream` is idle, watching for errors that NCCL finds meanwhile.
inline void wait_for_stream(nccl_state& state, cudaStream_t stream, const call& c) {
  const activity_scope scope(state.progress, activity::waiting);
  const device_guard guard(state.device);
  const capture_exemption exemption;
  const bool is_idle = poll_until(state.timeout(), [&] {
    if (!state.is_ready(c)) return false;
    const cudaError_t result = cudaStreamQuery(as_nccl_reads(stream));
    if (result == cudaErrorNotReady) return false;
    if (result != cudaSuccess) {
      state.fail_with(c, describe_cuda_failure("work on the stream", result), result);
    }
    // A kernel that gave up also leaves the stream idle.
    return state.is_ready(c);
  });
  if (!is_idle) state.time_out(c);
  if (state.handle->sharing.is_stopped()) {
    state.fail_with(
        c,
        "its work was stopped with that of a communicator that shares its resources (split_share)",
        0);
  }
  state.confirm();
}

/// Waits for the work in flight without entering NCCL, so that it can still be stopped. The
/// caller's streams may have been destroyed by now, so this waits for the whole device.
inline void drain(nccl_state& state, const call& c, const deadline& limit) {
  const activity_scope scope(state.progress, activity::waiting);
  const auto wait = [] { check_cuda("cudaDeviceSynchronize", cudaDeviceSynchronize()); };
  if (!finishes_in_time(limit, state.device, wait)) state.time_out(c);
  if (!poll_until(limit.remaining(), [&] { return state.is_ready(c); })) state.time_out(c);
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
  try {
    if (finishes_in_time(first.new_deadline(), first.device, run, clean_up)) return;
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

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
