#pragma once

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/groups/new_group.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/detail/waiting.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/policies/stream.hpp>

#include <nccl.h>

#include <cstddef>
#include <source_location>
#include <span>
#include <vector>

namespace spancl::inline v1 {
namespace detail {

/// One dummy call of each kind, on memory and a stream of their own. It owns all that it uses,
/// because its thread may be left behind.
template <class = deferred>
struct basic_rehearsal {
  ncclComm_t handle;
  std::size_t rank;
  std::size_t ranks;
  std::vector<std::size_t> counts;  // of floats, each a multiple of `ranks`
  std::vector<int> peers;
  stream_share stream;
  device_buffer<float> scratch;  // twice the largest count

  void run(const char* function, ncclResult_t result) const {
    check(function, result);
    settle(function, handle);
  }

  void perform() {
    float* const data = scratch.data();
    cudaStream_t on = stream.get();
    check("cudaMemsetAsync", cudaMemsetAsync(data, 0, scratch.size() * sizeof(float), on));
    for (const std::size_t count : counts) {
      const std::size_t each = count / ranks;
      float* const own = data + (rank * each);
      run("ncclAllReduce", ncclAllReduce(data, data, count, ncclFloat, ncclSum, handle, on));
      run("ncclReduce", ncclReduce(data, data, count, ncclFloat, ncclSum, 0, handle, on));
      run("ncclBroadcast", ncclBroadcast(data, data, count, ncclFloat, 0, handle, on));
      run("ncclAllGather", ncclAllGather(own, data, each, ncclFloat, handle, on));
      run("ncclReduceScatter", ncclReduceScatter(data, own, each, ncclFloat, ncclSum, handle, on));
      // Ascending on all ranks, so that the pairs cannot wait for each other in a circle.
      for (const int peer : peers) {
        check("ncclGroupStart", ncclGroupStart());
        // An error here is returned again by the group's end.
        static_cast<void>(ncclSend(data, count, ncclFloat, peer, handle, on));
        static_cast<void>(ncclRecv(data + count, count, ncclFloat, peer, handle, on));
        run("ncclGroupEnd", ncclGroupEnd());
      }
    }
  }
};
using rehearsal = basic_rehearsal<>;

template <class = deferred>
void rehearse(const nccl_backend& b, call c, std::span<const std::size_t> sizes,
              std::span<const int> peers) {
  nccl_state& state = b.state();
  begin_blocking(b, c);
  require_distinct(state, c, peers);
  if (sizes.empty()) refuse(state, c, "no size is given");
  const auto ranks = static_cast<std::size_t>(state.size);
  std::vector<std::size_t> counts;
  for (const std::size_t bytes : sizes) {
    if (bytes > largest_count / 4) refuse(state, c, "no buffer has ", bytes, " bytes");
    counts.push_back(std::max<std::size_t>(1, bytes / sizeof(float) / ranks) * ranks);
    c.count += bytes;
  }
  b.wait(c);
  const device_guard guard(state.device);
  const capture_exemption exemption;
  const auto plan = with_context(state.message(c, ""), [&] {
    return std::make_shared<rehearsal>(
        rehearsal{state.handle,
                  static_cast<std::size_t>(state.rank),
                  ranks,
                  counts,
                  {peers.begin(), peers.end()},
                  create_stream(state.device, false),
                  device_buffer<float>(2 * *std::max_element(counts.begin(), counts.end()))});
  });
  std::sort(plan->peers.begin(), plan->peers.end());
  admit(state, c, operand(input{}), operand(output{}));
  run_bounded(state, c, [plan] { plan->perform(); });
  wait_for_stream(state, plan->stream.get(), c);
}

}  // namespace detail

/// Makes NCCL set up its connections now, under the deadline, and not inside a later call or
/// capture, where it would block the host.
///
/// `bytes` are the sizes of the larger buffers of the calls to come, the same on all ranks; NCCL
/// picks its algorithm by size. `peers` are the ranks that this one will exchange with in `send`,
/// `recv`, gathers, scatters and all-to-alls; each of them lists this rank too.
/// All ranks call it. Blocks; cannot be grouped or captured.
template <class Comm>
void warm_up(const Comm& comm, const std::vector<std::size_t>& bytes, detail::rank_list peers = {},
             std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::warm_up, .where = where};
  detail::rehearse(detail::backend_of(comm, call.kind, where), call, bytes, peers);
}

}  // namespace spancl::inline v1
