#pragma once

#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/waits.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// One dummy call of each kind, on memory and a stream of their own. It owns all that it uses,
/// because its thread may be left behind.
struct warm_up_calls {
  std::shared_ptr<nccl_handle> handle;
  std::size_t rank;
  std::size_t ranks;
  std::vector<std::size_t> counts;  // of floats, each a multiple of `ranks`
  std::vector<int> peers;
  stream_share stream;
  device_buffer<float>
      scratch;  // twice the largest count; in stream order, so freed without waiting

  void run(const char* function, ncclResult_t result) const {
    handle->api.check(function, result);
    handle->wait_until_ready(function);
  }

  void launch() {
    const nccl_api& api = handle->api;
    ncclComm_t comm = handle->get();
    float* const data = scratch.data();
    cudaStream_t on = stream.get();
    check_cuda("cudaMemsetAsync", cudaMemsetAsync(data, 0, scratch.size() * sizeof(float), on));
    for (const std::size_t count : counts) {
      const std::size_t each = count / ranks;
      float* const own = data + (rank * each);
      run("ncclAllReduce", api.all_reduce(data, data, count, ncclFloat, ncclSum, comm, on));
      run("ncclReduce", api.reduce(data, data, count, ncclFloat, ncclSum, 0, comm, on));
      run("ncclBroadcast", api.broadcast(data, data, count, ncclFloat, 0, comm, on));
      run("ncclAllGather", api.all_gather(own, data, each, ncclFloat, comm, on));
      run("ncclReduceScatter", api.reduce_scatter(data, own, each, ncclFloat, ncclSum, comm, on));
      // Ascending on all ranks, so that the pairs cannot wait for each other in a circle.
      for (const int peer : peers) {
        api.check("ncclGroupStart", api.group_start());
        // An error here is returned again by the group's end.
        static_cast<void>(api.send(data, count, ncclFloat, peer, comm, on));
        static_cast<void>(api.recv(data + count, count, ncclFloat, peer, comm, on));
        run("ncclGroupEnd", api.group_end());
      }
    }
  }
};

inline void run_warm_up(const nccl_backend& b, call c, std::span<const std::size_t> sizes,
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
    const stream_share own = create_stream(state.device, false);
    return std::make_shared<warm_up_calls>(warm_up_calls{
        state.handle,
        static_cast<std::size_t>(state.rank),
        ranks,
        counts,
        {peers.begin(), peers.end()},
        own,
        device_buffer<float>(2 * *std::max_element(counts.begin(), counts.end()), own.get())});
  });
  std::sort(plan->peers.begin(), plan->peers.end());
  if (!peers.empty()) state.connections.note_unseen_transfers();
  admit(state, c, {}, {});
  run_bounded(state, c, [plan] { plan->launch(); });
  wait_for_stream(state, plan->stream.get(), c);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
