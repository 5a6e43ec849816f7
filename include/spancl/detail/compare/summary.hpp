#pragma once

// What the ranks compare of a call, wherever they do so: in checked mode, in the watchdog, or in
// the host's shared memory.

#include <spancl/core/detail/call.hpp>

#include <array>
#include <cstdint>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// A call without what may differ between ranks: its buffers, its factor and its source line.
struct call_summary {
  /// For the history and for checksums.
  using words = std::array<std::uint64_t, 7>;

  operation kind{};
  op_code op = op_code::none;
  scalar type = scalar::byte;
  strategy route = strategy::automatic;
  std::uint32_t lanes = 1;
  int root = 0;
  int peer = 0;
  std::uint64_t count = 0;
  std::uint64_t shape = 0;
  view_shape view = view_shape::flat;
  std::uint64_t balance = 0;
  label_id label = label_id::none;
  bool is_fused = false;
  rank_order order = rank_order::none;

  [[SPANCL_DETAIL_INLINE]] static constexpr call_summary of(const call& c) {
    return {c.kind,  c.op.code, c.type.type, c.route,   c.type.lanes, c.root,     c.peer,
            c.count, c.shape,   c.view,      c.balance, c.label,      c.is_fused, c.order};
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] constexpr words to_words() const {
    const auto byte = [](auto code, unsigned at) {
      return static_cast<std::uint64_t>(code) << 8 * at;
    };
    return {
        byte(kind, 0) | byte(op, 1) | byte(type, 2) | byte(route, 3) | byte(is_fused, 3) << 2U |
            byte(order, 3) << 3U | std::uint64_t{lanes - 1} << 32U,
        count,
        static_cast<std::uint32_t>(root) | std::uint64_t{static_cast<std::uint32_t>(peer)} << 32U,
        shape,
        static_cast<std::uint64_t>(view),
        balance,
        static_cast<std::uint64_t>(label)};
  }

  static constexpr call_summary of(const words& packed) {
    const auto [codes, count, ranks, shape, view, balance, label] = packed;
    return {static_cast<operation>(codes),
            static_cast<op_code>(codes >> 8U),
            static_cast<scalar>(codes >> 16U),
            static_cast<strategy>((codes >> 24U) % 4),
            static_cast<std::uint32_t>(codes >> 32U) + 1,
            static_cast<int>(ranks),
            static_cast<int>(ranks >> 32U),
            count,
            shape,
            view_shape{view},
            balance,
            label_id{label},
            (codes >> 26U) % 2 == 1,
            static_cast<rank_order>((codes >> 27U) % 4)};
  }

  /// What a count is multiplied by in a checksum, so that no elements have no type. It is odd.
  [[nodiscard, SPANCL_DETAIL_INLINE]] constexpr std::uint64_t element_weight() const {
    const std::uint64_t code = static_cast<std::uint64_t>(type) | (std::uint64_t{lanes} << 8U);
    return (code * 0xd1342543de82ef96U) + 0xaf251af3b0f025b5U;
  }

  /// Over all ranks it comes to zero if every pair agrees on its count and type.
  [[nodiscard, SPANCL_DETAIL_INLINE]] constexpr std::uint64_t typed_balance() const {
    return balance * element_weight();
  }

  [[nodiscard]] constexpr bool is_transfer_with(int other, bool is_send) const {
    return kind == (is_send ? operation::send : operation::recv) && peer == other;
  }

  bool operator==(const call_summary&) const = default;

  static void fields(auto& self, auto visit) {
    visit(self.kind, self.op, self.type, self.route, self.lanes, self.root, self.peer, self.count,
          self.shape, self.view, self.balance, self.label, self.is_fused, self.order);
  }
};

/// Stands for what every rank's version of a call must have. That leaves out the view, which a flat
/// buffer lacks, and the balance, which has the type where a rank may be idle.
[[SPANCL_DETAIL_INLINE]] constexpr std::uint64_t checksum_term(call_summary what) {
  if (is_point_to_point(what.kind)) {
    // The two ends share only what is moved.
    what = {.kind = operation::send,
            .type = what.type,
            .count = what.count * what.lanes,
            .shape = what.shape,
            .label = what.label};
  }
  const std::uint64_t weight = is_pairwise(what.kind) ? 0x9e3779b97f4a7c15U : what.element_weight();
  const call_summary::words rest = call_summary{.kind = what.kind,
                                                .op = what.op,
                                                .route = what.route,
                                                .root = what.root,
                                                .is_fused = what.is_fused,
                                                .order = what.order}
                                       .to_words();
  // The factors are odd and far apart, so that another op is not mistaken for another count.
  return rest[0] + (rest[2] * 0xbf58476d1ce4e5b9U) + (what.count * weight) +
         (what.shape * 0x94d049bb133111ebU) + static_cast<std::uint64_t>(what.label);
}

/// True if two ranks' calls belong together. Every comparison comes down to this.
constexpr bool agree(const call_summary& one, const call_summary& other) {
  const bool do_both_move = is_pairwise(one.kind) && one.balance != 0 && other.balance != 0;
  return checksum_term(one) == checksum_term(other) && shapes_fit(one.view, other.view) &&
         (!do_both_move || one.element_weight() == other.element_weight());
}

/// A call as it is printed and sent to other ranks.
struct past_call {
  std::uint64_t number = 0;  // collectives count from 1; send and recv carry the last one's number
  call_summary what;
  std::string where = {};
  std::uint64_t place_in_pair = 0;  // of a transfer that was launched, from 1
  std::string label = {};

  static void fields(auto& self, auto visit) {
    visit(self.number, self.what, self.where, self.place_in_pair, self.label);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
