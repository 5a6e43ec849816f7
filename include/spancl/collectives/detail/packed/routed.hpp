#pragma once

// A fused `dispatch` or `combine`. The rows for one peer's experts lie together in the tokens'
// buffer, so only the experts' side goes through scratch, where it is sorted by sender.

#include <spancl/collectives/detail/packed/steps.hpp>
#include <spancl/collectives/detail/routed_blocks.hpp>

#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

template <class TokenByte, class ExpertByte>
class fused_routes {
 public:
  fused_routes(block<TokenByte> tokens, block<ExpertByte> experts, const routing_view& plan)
      : tokens_(tokens),
        experts_(experts),
        sent_(*plan.sent),
        received_(*plan.received),
        ranks_(plan.ranks) {}

  template <class Backend, class Steps>
  static void add_steps(Steps& steps, const std::shared_ptr<fused_routes>& self) {
    steps.local([self](const Backend& b, const call& c) {
      self->begin(b, c);
      if (!is_dispatch) self->copy(b, c);
    });
    steps.exchange(1, [self](const Backend& b, const call& c, int /*first*/, int /*end*/) {
      return launch_for_each_rank(
          b, c, [&](call& part, int peer) { return self->exchange(b, part, peer); });
    });
    steps.local([self](const Backend& b, const call& c) {
      if (is_dispatch) self->copy(b, c);
      self->scratch_.reset();
    });
  }

 private:
  static constexpr bool is_dispatch = std::is_const_v<TokenByte>;

  template <class Backend>
  void begin(const Backend& b, const call& c) {
    const routed<ExpertByte> blocks = route(c, experts_, received_, ranks_);
    // Room to align each sender's rows.
    const std::size_t bytes =
        (experts_.count * c.type.size) + (static_cast<std::size_t>(ranks_) * row_alignment);
    scratch_ = local_work<Backend>::scratch(b, c, bytes);
    std::size_t used = 0;
    for (int peer = 0; peer < ranks_; ++peer) {
      used = (used + row_alignment - 1) / row_alignment * row_alignment;
      output& message = by_sender_.emplace_back(output{scratch_.get() + used, 0});
      for (int expert = 0; expert < blocks.experts_per_rank; ++expert) {
        const block<ExpertByte> rows = blocks.blocks[(expert * ranks_) + peer];
        if (rows.count == 0) continue;
        if constexpr (is_dispatch) {
          copies_.push_back({scratch_.get() + used, 0, rows.data, 0, rows.count * c.type.size, 1});
        } else {
          copies_.push_back({rows.data, 0, scratch_.get() + used, 0, rows.count * c.type.size, 1});
        }
        message.count += rows.count;
        used += rows.count * c.type.size;
      }
    }
  }

  template <class Backend>
  void copy(const Backend& b, const call& c) const {
    local_work<Backend>::template copy<std::byte, std::byte>(b, c, copies_);
  }

  template <class Backend>
  status exchange(const Backend& b, call& part, int peer) const {
    const routed<TokenByte> blocks = route(part, tokens_, sent_, ranks_);
    const std::size_t first = blocks.blocks.offset(peer * blocks.experts_per_rank);
    const block<TokenByte> theirs{
        tokens_.data + (first * part.type.size),
        blocks.blocks.offset((peer + 1) * blocks.experts_per_rank) - first};
    const output ours = by_sender_[static_cast<std::size_t>(peer)];
    if constexpr (is_dispatch) {
      return send_and_receive(b, part, peer, theirs, ours);
    } else {
      return send_and_receive(b, part, peer, {ours.data, ours.count}, theirs);
    }
  }

  block<TokenByte> tokens_;
  block<ExpertByte> experts_;
  layout sent_;
  layout received_;
  int ranks_;
  std::shared_ptr<std::byte> scratch_;
  std::vector<output> by_sender_;
  std::vector<strided_copy> copies_;
};

template <class Backend, class TokenByte, class ExpertByte>
void submit_fused(const Backend& b, const call& c, const operand& in, const operand& out,
                  block<TokenByte> tokens, block<ExpertByte> experts, const routing_view& plan) {
  using routes = fused_routes<TokenByte, ExpertByte>;
  const auto shared = std::make_shared<routes>(tokens, experts, plan);
  submit_steps(b, c, in, out,
               [&](auto& steps) { routes::template add_steps<Backend>(steps, shared); });
}

}  // namespace SPANCL_NAMESPACE::detail
