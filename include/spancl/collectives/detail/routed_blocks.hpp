#pragma once

// How `dispatch` and `combine` are checked and composed.

#include <spancl/collectives/detail/submit.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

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

/// The transfers of one call, which own their layouts only if `Layout` is no reference.
template <class TokenByte, class ExpertByte, class Layout = const layout&>
struct expert_transfers {
  TokenByte* tokens;
  ExpertByte* experts;
  Layout sent;
  Layout received;

  /// One batch, with a send and a receive for each rank and each local expert in `[first, end)`.
  /// Transfers between two ranks match in order, and both ends take the experts in the same one.
  template <class Backend>
  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(const Backend& b, call part, int first,
                                                    int end) const {
    const auto by_expert = access::place(tokens, sent, part.type.size);
    const auto by_sender = access::place(experts, received, part.type.size);
    const int ranks = b.state().size;
    const int each = sent.size() / ranks;
    status result = 0;
    b.begin_batch();
    for (int expert = first; expert < end && result == 0; ++expert) {
      for (int peer = 0; peer < ranks && result == 0; ++peer) {
        part.root = peer;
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
};

/// Some experts' transfers, which wait for a later batch than that of their call.
template <class Backend, class Transfers>
class later_experts final : public queued_calls {
 public:
  later_experts(const Backend& b, const call& c, Transfers transfers, int first, int end)
      : backend_(b), call_(c), transfers_(std::move(transfers)), first_(first), end_(end) {}

  void run() override {
    [[maybe_unused]] const auto prepared = backend_.prepare(call_);
    backend_.complete(transfers_.launch(backend_, call_, first_, end_));
    backend_.launched();
  }

 private:
  Backend backend_;
  call call_;
  Transfers transfers_;
  int first_;
  int end_;
};

/// Inside `grouped`, where the backend would merge the call's batches again.
template <class Backend, class Transfers>
[[gnu::cold, gnu::noinline]] void queue_experts(const Backend& b, const call& c,
                                                const Transfers& owning, const batch_limit& limit) {
  const int each = owning.sent.size() / b.state().size;
  for (int first = 0; first < each; first += limit.experts) {
    const int end = std::min(each, first + limit.experts);
    auto calls = std::make_unique<later_experts<Backend, Transfers>>(b, c, owning, first, end);
    b.state().batch()->run_or_defer(b.state(), limit.share_of(end - first), std::move(calls));
  }
}

template <class Backend, class TokenByte, class ExpertByte>
[[SPANCL_DETAIL_INLINE]] inline status exchange_routed(const Backend& b, const call& c,
                                                       block<TokenByte> tokens,
                                                       routed<ExpertByte> experts) {
  const routing_view& plan = *experts.plan;
  const int each = plan.sent->size() / plan.ranks;
  int step = each;
  if constexpr (requires { b.limit_for(c); }) {
    if (const std::optional<batch_limit> limit = b.limit_for(c)) {
      if (b.state().batch() != nullptr) {
        using owning = expert_transfers<TokenByte, ExpertByte, layout>;
        queue_experts(b, c, owning{tokens.data, experts.data, *plan.sent, *plan.received}, *limit);
        return 0;
      }
      step = limit->experts;
    }
  }
  const expert_transfers<TokenByte, ExpertByte> all{tokens.data, experts.data, *plan.sent,
                                                    *plan.received};
  for (int first = 0;; first += step) {
    const status result = all.launch(b, c, first, std::min(each, first + step));
    if (first + step >= each) return result;
    b.complete(result);
    b.launched();
  }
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
