#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/detail/state/open_batch.hpp>
#include <spancl/nccl/detail/state.hpp>
#include <spancl/nccl/detail/teardown.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>
#include <string>
#include <utility>

namespace spancl::inline v1::detail {

// The ways in which the GPU backend blocks the host. Each has a deadline.

template <class = deferred>
void require_uncaptured(const nccl_state& state, cudaStream_t stream, const call& c) {
  const device_guard guard(state.device);
  if (this_thread.capture != nullptr || is_capturing(stream)) {
    throw argument_error(
        state.message(c, "blocks the host, so it cannot be called during stream capture"));
  }
}

/// Waits until `stream` is idle, watching for errors that NCCL finds meanwhile.
template <class = deferred>
void wait_for_stream(nccl_state& state, cudaStream_t stream, const call& c) {
  const device_guard guard(state.device);
  const capture_exemption exemption;
  const bool is_idle = poll_until(state.new_deadline(), [&] {
    if (!state.is_settled(c)) return false;
    const cudaError_t result = cudaStreamQuery(as_nccl_reads(stream));
    if (result == cudaErrorNotReady) return false;
    if (result != cudaSuccess) {
      state.break_down(c, describe_failure("work on the stream", result), result);
    }
    // A kernel that gave up also leaves the stream idle.
    return state.is_settled(c);
  });
  if (!is_idle) state.time_out(c);
  if (const auto* flag = stop_flag_of(state); flag != nullptr && *flag) {
    state.break_down(
        c,
        "its work was stopped with that of a communicator that shares its resources (split_share)",
        0);
  }
  state.confirm();
}

/// Runs NCCL calls on the communicators that may wait for other ranks without limit. If they do not
/// end in time, the handles are lost. `work` and `undo` are as for `finishes_in_time`.
template <class = deferred>
void run_bounded(std::span<nccl_state* const> states, const call& c, std::function<void()> work,
                 std::function<void()> undo = {}) {
  nccl_state& first = *states.front();
  resource_list held;
  for (const nccl_state* state : states) held.push_back(state->resources);
  const auto run = [held, task = std::move(work)] {
    task();
    for (const auto& one : held) settle("NCCL's work in the background", one->handle);
  };
  // If a late rank lets the thread go on, nobody else could stop what it launches.
  const auto clean_up = [held, is_owned = first.is_owned, task = std::move(undo)] {
    if (is_owned) abort_handles(held);
    if (task) task();
  };
  try {
    if (finishes_in_time(first.new_deadline(), first.device, run, clean_up)) return;
  } catch (const backend_error& failure) {
    first.break_down(c, failure.what(), failure.code());
  }
  for (nccl_state* state : states) state->abandon();
  first.time_out(c, " inside NCCL, which still holds the handle, so it is leaked");
}

template <class = deferred>
void run_bounded(nccl_state& state, const call& c, std::function<void()> work,
                 std::function<void()> undo = {}) {
  nccl_state* const only = &state;
  run_bounded({&only, 1}, c, std::move(work), std::move(undo));
}

/// Enough for the library's own exchanges, so that only a large `all_reduce_value` grows it.
template <class = deferred>
std::size_t usual_staging_bytes(int ranks) {
  return std::max<std::size_t>(1024, 2 * sizeof(std::int64_t) * static_cast<std::size_t>(ranks));
}

/// NCCL's kernels read and write pinned memory directly, which saves two copies.
template <class = deferred>
void allocate_staging(nccl_resources& resources, std::size_t bytes) {
  free_staging(resources);
  void* memory = nullptr;
  check("cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocPortable));
  resources.staging = static_cast<std::byte*>(memory);
  resources.staging_bytes = bytes;
}

template <class = deferred>
std::byte* stage(nccl_state& state, cudaStream_t stream, const call& c, std::size_t bytes) {
  if (state.resources->staging_bytes < bytes) {
    wait_for_stream(state, stream, c);  // allocating may wait for the device, with no deadline
    manage(state);
    run_bounded(state, c,
                [held = state.resources, size = std::max(bytes, usual_staging_bytes(state.size))] {
                  allocate_staging(*held, size);
                });
  }
  return state.resources->staging;
}

/// NCCL connects on first use, and in blocking mode waits there for the other ranks. So a call is
/// launched from another thread, with a deadline, until one like it has run.
template <class = deferred>
bool may_block_in_launch(const nccl_state& state, const call& c) {
  const auto& known = state.connected;
  return state.size != 1 && state.is_blocking != false &&
         std::find(known.begin(), known.end(), launch_key(c)) == known.end();
}

}  // namespace spancl::inline v1::detail
