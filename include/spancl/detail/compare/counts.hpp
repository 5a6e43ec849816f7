#pragma once

// In an uneven exchange, each pair of ranks has a count of its own. Storing them all would take
// space that is quadratic in the ranks, so in a large job each rank posts sums over its pairs.

#include <spancl/core/detail/token.hpp>

#include <cstdint>
#include <optional>

namespace SPANCL_NAMESPACE::detail {

/// Sums of what senders send less what receivers expect. Over all ranks they are zero if every pair
/// agrees, and they give the pair if just one does not. They wrap.
struct count_checksum {
  std::uint64_t surplus = 0;
  std::uint64_t by_sender = 0;
  std::uint64_t by_receiver = 0;
  std::uint64_t by_hash = 0;

  struct unequal_pair {
    int from;
    int to;
    std::int64_t surplus;
  };

  void add(int from, int to, std::uint64_t count) {
    if (count == 0) return;
    const auto sender = static_cast<std::uint64_t>(from);
    const auto receiver = static_cast<std::uint64_t>(to);
    // Odd, so that no count times it is zero.
    const std::uint64_t weight = stable_hash("/", (sender << 32U) | receiver) | 1U;
    *this += {count, count * sender, count * receiver, count * weight};
  }

  count_checksum& operator+=(const count_checksum& other) {
    surplus += other.surplus;
    by_sender += other.by_sender;
    by_receiver += other.by_receiver;
    by_hash += other.by_hash;
    return *this;
  }

  bool operator==(const count_checksum&) const = default;

  /// The one pair of `ranks` that would account for these sums, if there is one.
  [[nodiscard]] std::optional<unequal_pair> only_pair(int ranks) const {
    const auto rank_for = [&](std::uint64_t sum) {
      int rank = 0;
      while (rank < ranks && surplus * static_cast<std::uint64_t>(rank) != sum) ++rank;
      return rank;
    };
    const unequal_pair pair{rank_for(by_sender), rank_for(by_receiver),
                            static_cast<std::int64_t>(surplus)};
    count_checksum alone;
    alone.add(pair.from, pair.to, surplus);
    if (pair.from == ranks || pair.to == ranks || alone != *this) return std::nullopt;
    return pair;
  }

  static void fields(auto& self, auto visit) {
    visit(self.surplus, self.by_sender, self.by_receiver, self.by_hash);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
