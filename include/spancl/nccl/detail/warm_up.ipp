#pragma once

#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/nccl/detail/waits.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// One call of each kind, of `each` floats for each of `ranks`. `data` has room for twice as many.
inline void make_dummy_calls(const nccl_handle& own, std::size_t rank, std::size_t ranks,
                             float* data, std::size_t each, std::span<const int> peers,
                             cudaStream_t on) {
  const nccl_api& api = own.api;
  ncclComm_t comm = own.get();
  const std::size_t all = each * ranks;
  float* const part = data + (rank * each);
  const auto run = [&](const char* name, ncclResult_t result) {
    own.wait_until_ready(name, result);
  };
  run("ncclAllReduce", api.all_reduce(data, data, all, ncclFloat, ncclSum, comm, on));
  run("ncclReduce", api.reduce(data, data, all, ncclFloat, ncclSum, 0, comm, on));
  run("ncclBroadcast", api.broadcast(data, data, all, ncclFloat, 0, comm, on));
  run("ncclAllGather", api.all_gather(part, data, each, ncclFloat, comm, on));
  run("ncclReduceScatter", api.reduce_scatter(data, part, each, ncclFloat, ncclSum, comm, on));
  for (const int peer : peers)
    swap_with(peer, own, reinterpret_cast<std::byte*>(data), all * sizeof(float), on);
}

void make_connections(const nccl_backend& b, call c, std::span<const std::size_t> sizes,
                      std::span<const int> peers) {
  nccl_state& state = b.state();
  begin_blocking(b, c);
  require_distinct(state, c, peers);
  if (sizes.empty()) refuse(state, c, "no size is given");
  const auto ranks = static_cast<std::size_t>(state.size);
  std::vector<std::size_t> counts;  // of floats for each rank
  for (const std::size_t bytes : sizes) {
    if (bytes > largest_count / 4) refuse(state, c, "no buffer has ", bytes, " bytes");
    counts.push_back(std::max<std::size_t>(1, bytes / sizeof(float) / ranks));
    c.count += bytes;
  }
  // The same order on all ranks, so that the pairs cannot wait for each other in a circle.
  std::vector<int> ascending(peers.begin(), peers.end());
  std::sort(ascending.begin(), ascending.end());
  b.wait(c);

  const device_guard guard(state.device);
  const capture_exemption exemption;
  const std::size_t bytes =
      2 * *std::max_element(counts.begin(), counts.end()) * ranks * sizeof(float);
  // The thread may be left behind, so it has a stream of its own, and memory in that one's order.
  stream_share own;
  const auto scratch = with_context(state.message(c, ""), [&] {
    own = create_stream(state.device, false);
    return device_memory::allocate(bytes, false, own);
  });
  if (!peers.empty()) state.connections.note_unseen_transfers();
  admit(state, c, {}, {});
  run_bounded(state, c, [=, held = state.handle, rank = static_cast<std::size_t>(state.rank)] {
    auto* const data = static_cast<float*>(scratch->data());
    check_cuda("cudaMemsetAsync", cudaMemsetAsync(data, 0, bytes, own.get()));
    for (const std::size_t each : counts)
      make_dummy_calls(*held, rank, ranks, data, each, ascending, own.get());
  });
  wait_for_stream(state, own.get(), c);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
