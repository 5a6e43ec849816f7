#pragma once

#include <spancl/mpi/detail/copying.hpp>
#include <spancl/mpi/detail/shared_steps.hpp>

#include <algorithm>
#include <cstddef>

namespace SPANCL_NAMESPACE::detail::host {

/// An output of this size would not stay in the cache.
inline constexpr std::size_t shortest_streamed = std::size_t{16} << 20U;

/// An all-gather through a shared window, of `bytes` in all. Each step carries a chunk of every
/// block.
template <class Blocks>
void shared_all_gather(host_state& state, const call& c, input in, const Blocks& outs,
                       std::size_t bytes) {
  const auto size_of = [&](int rank) { return outs[rank].count * outs.element_size; };
  std::size_t longest = 0;
  for (int rank = 0; rank < state.size; ++rank) longest = std::max(longest, size_of(rank));
  const std::size_t rounds = divide_up(longest, slot::capacity);
  const auto copy_out = bytes < shortest_streamed ? copy_bytes : stream_bytes;
  shared_steps steps(state, c, fingerprint(outs, state.size));
  for (std::size_t round = 0; round < rounds; ++round) {
    const chunk own = chunk_of(size_of(state.rank), rounds, round);
    const chunk next = chunk_of(size_of((state.rank + 1) % state.size), rounds, round);
    steps.fill(in.data + own.start, own.bytes, next.bytes);
    steps.publish_and_wait();
    // Its own first, while that is in the cache.
    copy_out(in.data + own.start, outs[state.rank].data + own.start, own.bytes);
    for (int rank = 0; rank < state.size; ++rank) {
      if (rank == state.rank) continue;
      const chunk part = chunk_of(size_of(rank), rounds, round);
      copy_out(steps.data_of(rank), outs[rank].data + part.start, part.bytes);
    }
  }
}

}  // namespace SPANCL_NAMESPACE::detail::host
