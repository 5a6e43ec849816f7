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
  using words = std::array<std::uint64_t, 4>;

  operation kind{};
  op_code op = op_code::none;
  scalar type = scalar::byte;
  strategy route = strategy::automatic;
  std::uint32_t lanes = 1;
  int root = 0;
  int peer = 0;
  std::uint64_t count = 0;
  std::uint64_t shape = 0;

  [[SPANCL_DETAIL_INLINE]] static constexpr call_summary of(const call& c) {
    return {c.kind, c.op.code, c.type.type, c.route, c.type.lanes,
            c.root, c.peer,    c.count,     c.shape};
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] constexpr words to_words() const {
    const auto byte = [](auto code, unsigned at) {
      return static_cast<std::uint64_t>(code) << 8 * at;
    };
    return {
        byte(kind, 0) | byte(op, 1) | byte(type, 2) | byte(route, 3) |
            std::uint64_t{lanes - 1} << 32U,
        static_cast<std::uint32_t>(root) | std::uint64_t{static_cast<std::uint32_t>(peer)} << 32U,
        count, shape};
  }

  static constexpr call_summary of(const words& packed) {
    const auto [codes, ranks, count, shape] = packed;
    return {static_cast<operation>(codes),
            static_cast<op_code>(codes >> 8U),
            static_cast<scalar>(codes >> 16U),
            static_cast<strategy>(codes >> 24U),
            static_cast<std::uint32_t>(codes >> 32U) + 1,
            static_cast<int>(ranks),
            static_cast<int>(ranks >> 32U),
            count,
            shape};
  }

  /// What the other ranks must have too. The two ends of a transfer share only what is moved.
  [[nodiscard, SPANCL_DETAIL_INLINE]] constexpr call_summary terms() const {
    if (!is_point_to_point(kind)) return *this;
    return {.kind = operation::send, .type = type, .count = count * lanes};
  }

  bool operator==(const call_summary&) const = default;

  static void fields(auto& self, auto visit) {
    visit(self.kind, self.op, self.type, self.route, self.lanes, self.root, self.peer, self.count,
          self.shape);
  }
};

/// True if two ranks' calls belong together. Every comparison comes down to this.
constexpr bool agree(const call_summary& one, const call_summary& other) {
  return one.terms() == other.terms();
}

/// What a call adds to a running checksum. It is the same for calls that agree.
[[SPANCL_DETAIL_INLINE]] constexpr std::uint64_t checksum_term(const call_summary& what) {
  const auto [codes, ranks, count, shape] = what.terms().to_words();
  // The factors are odd and far apart, so that another op is not mistaken for another count.
  return (codes * 0x9e3779b97f4a7c15U) + (ranks * 0xbf58476d1ce4e5b9U) + count +
         (shape * 0x94d049bb133111ebU);
}

[[SPANCL_DETAIL_INLINE]] constexpr std::uint64_t next_checksum(std::uint64_t last,
                                                               const call_summary& what) {
  return (last * 0x2545f491) + checksum_term(what);
}

/// A call as it is printed and sent to other ranks.
struct past_call {
  std::uint64_t number = 0;  // collectives count from 1; send and recv carry the last one's number
  call_summary what;
  std::string where = {};
  std::uint64_t checksum = 0;  // of all collectives up to here, in order
  bool is_captured = false;

  static void fields(auto& self, auto visit) {
    visit(self.number, self.what, self.where, self.checksum, self.is_captured);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
