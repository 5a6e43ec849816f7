#pragma once

// How `dispatch` and `combine` are checked and composed.

#include <spancl/collectives/detail/submit.hpp>

#include <cstddef>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// A buffer with a block for each expert of the job, or for each local expert and sender.
template <class Byte>
struct routed : block<Byte> {
  packed_blocks<Byte> blocks;
  int experts_per_rank;
};

template <class Byte>
routed<Byte> kept(routed<Byte> given, step_queue& queue, int ranks) {
  given.blocks = kept(given.blocks, queue, ranks * given.experts_per_rank);
  return given;
}

template <class Byte>
[[SPANCL_DETAIL_INLINE]] inline routed<Byte> route(const call& c, block<Byte> whole,
                                                   const layout& blocks, int ranks) {
  return {whole, access::place(whole.data, blocks, c.type.size), blocks.size() / ranks};
}

/// The checks that both calls share.
template <class TokenByte, class ExpertByte>
[[SPANCL_DETAIL_INLINE]] inline void require_routable(communicator_state& state, const call& c,
                                                      block<TokenByte> tokens,
                                                      block<ExpertByte> experts,
                                                      const routing_view& plan) {
  if (plan.ranks != state.size || plan.rank != state.rank) [[unlikely]] {
    refuse(state, c, "the routing is that of rank ", plan.rank, " of ", plan.ranks);
  }
  constexpr bool is_dispatch = std::is_const_v<TokenByte>;
  require_count(state, c, is_dispatch ? "input" : "output", tokens.count,
                "the routing's sent total is", plan.sent->total());
  require_count(state, c, is_dispatch ? "output" : "input", experts.count,
                "the routing's received total is", plan.received->total());
  require_apart(state, c, "input and output", tokens, experts);
}

/// One pass over the ranks for each local expert. Transfers between two ranks match in order, and
/// both ends take the experts in the same one.
template <class TokenByte, class ExpertByte>
struct expert_passes {
  routed<TokenByte> tokens;
  routed<ExpertByte> experts;

  template <class Backend>
  [[SPANCL_DETAIL_INLINE]] status operator()(const Backend& b, const call& c, int first,
                                             int end) const {
    const int ranks = b.state().size;
    call part = c.copy();
    b.begin_group();
    for (int expert = first; expert < end; ++expert) {
      for (int peer = 0; peer < ranks; ++peer) {
        const auto theirs = tokens.blocks[(peer * tokens.experts_per_rank) + expert];
        const auto ours = experts.blocks[(expert * ranks) + peer];
        status result = 0;
        if constexpr (std::is_const_v<TokenByte>) {
          result = send_and_receive(b, part, peer, theirs, ours);
        } else {
          result = send_and_receive(b, part, peer, ours, theirs);
        }
        if (result != 0) [[unlikely]]
          return b.end_group(c, result);
      }
    }
    return b.end_group(c, 0);
  }
};

template <>
struct composition<operation::dispatch> : takes<routed<const std::byte>, routed<std::byte>> {
  [[SPANCL_DETAIL_INLINE]] static void add_steps(auto& steps, in_type in, out_type out) {
    steps.exchange(in.experts_per_rank, expert_passes<const std::byte, std::byte>{in, out});
  }
};

template <>
struct composition<operation::combine> : takes<routed<const std::byte>, routed<std::byte>> {
  [[SPANCL_DETAIL_INLINE]] static void add_steps(auto& steps, in_type in, out_type out) {
    steps.exchange(in.experts_per_rank, expert_passes<std::byte, const std::byte>{out, in});
  }
};

}  // namespace SPANCL_NAMESPACE::detail
