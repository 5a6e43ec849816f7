#pragma once

// Finding out when a communicator's work has ended. The streams that it is on may have been
// destroyed, and waiting for the whole device would invalidate other threads' captures. But NCCL
// runs a communicator's kernels in order, whatever their streams. So a transfer from this rank to
// itself, which needs no other rank, marks the end of all before it.

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/state.hpp>

#include <chrono>
#include <cstddef>
#include <functional>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Sends `bytes` from `data` to `peer`, and receives as many after them. It has no limit.
inline void swap_with(int peer, const nccl_handle& own, std::byte* data, std::size_t bytes,
                      cudaStream_t stream) {
  own.api.check("ncclGroupStart", own.api.group_start());
  // An error here is returned again by the group's end.
  static_cast<void>(own.api.send(data, bytes, ncclUint8, peer, own.get(), stream));
  static_cast<void>(own.api.recv(data + bytes, bytes, ncclUint8, peer, own.get(), stream));
  own.wait_until_ready("ncclGroupEnd", own.api.group_end());
}

/// Work for a thread of its own, which puts such a marker on `stream`.
inline std::function<void()> marker_on(const nccl_state& state, const stream_share& stream) {
  return [held = state.handle, rank = state.rank, ranks = state.size, stream] {
    if (held->staging.size() == 0) held->staging.allocate(ranks);
    swap_with(rank, *held, held->staging.data(), 1, stream.get());
  };
}

/// False also if it cannot be found out. No other thread may be making a call on the communicator.
inline bool work_ends_within(const nccl_state& state, std::chrono::milliseconds limit) {
  if (state.health.is_suspended()) return true;
  if (state.handle->poll() != ncclSuccess) return false;
  try {
    const stream_share own = create_stream(state.device, true);
    if (!finishes_in_time(state.stop_deadline(), state.device, marker_on(state, own))) return false;
    const device_guard guard(state.device);
    const capture_exemption exemption;
    cudaError_t result = cudaErrorNotReady;
    poll_until(limit, [&] {
      result = cudaStreamQuery(own.get());
      return result != cudaErrorNotReady || state.handle->poll() != ncclSuccess;
    });
    return result == cudaSuccess;
  } catch (const backend_error&) {
    return false;
  }
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
