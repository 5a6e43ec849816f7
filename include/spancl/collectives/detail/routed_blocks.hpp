#pragma once

// How `dispatch` and `combine` are checked and composed.

#include <spancl/collectives/detail/submit.hpp>

#include <cstddef>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// The experts' buffer, which `dispatch` writes and `combine` reads. The other is the tokens'.
template <class Byte>
struct routed : block<Byte> {
  const routing_view* plan;
};

/// The checks that both calls share.
template <class TokenByte, class ExpertByte>
[[SPANCL_DETAIL_INLINE]] inline routed<ExpertByte> route(communicator_state& state, const call& c,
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
  return {experts, &plan};
}

/// A send and a receive for each pair of a rank and a local expert. Transfers between two ranks
/// match in order, and both ends go through the experts in the same one.
template <class Backend, class TokenByte, class ExpertByte>
[[SPANCL_DETAIL_INLINE]] inline status exchange_routed(const Backend& b, const call& c,
                                                       block<TokenByte> tokens,
                                                       routed<ExpertByte> experts) {
  const routing_view& plan = *experts.plan;
  const auto by_expert = access::place(tokens.data, *plan.sent, c.type.size);
  const auto by_sender = access::place(experts.data, *plan.received, c.type.size);
  const int ranks = plan.ranks;
  const int each = plan.sent->size() / ranks;
  call part = c;
  status result = 0;
  b.begin_batch();
  for (int peer = 0; peer < ranks && result == 0; ++peer) {
    part.root = peer;
    for (int expert = 0; expert < each && result == 0; ++expert) {
      const auto theirs = by_expert[(peer * each) + expert];
      const auto ours = by_sender[(expert * ranks) + peer];
      if constexpr (std::is_const_v<TokenByte>) {
        result = send_and_receive(b, part, theirs, ours);
      } else {
        result = send_and_receive(b, part, ours, theirs);
      }
    }
  }
  return b.end_batch(result);
}

template <>
struct composition<collective::dispatch> : takes<input, routed<std::byte>> {
  template <class Backend>
  [[SPANCL_DETAIL_INLINE]] static status run(const Backend& b, const call& c, input in,
                                             routed<std::byte> out) {
    return exchange_routed(b, c, in, out);
  }
};

template <>
struct composition<collective::combine> : takes<routed<const std::byte>, output> {
  template <class Backend>
  [[SPANCL_DETAIL_INLINE]] static status run(const Backend& b, const call& c,
                                             routed<const std::byte> in, output out) {
    return exchange_routed(b, c, out, in);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
