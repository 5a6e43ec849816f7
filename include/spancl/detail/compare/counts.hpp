#pragma once

// Finds the pair of ranks whose counts differ, from nothing but the sum of all ranks' balances.

#include <spancl/core/detail/count_sums.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

struct unequal_pair {
  int from;
  int to;
  std::int64_t surplus;  // what is sent less what is expected
};

/// The one pair of `ranks` that would account for `total`, if there is one.
inline std::optional<unequal_pair> only_unequal_pair(std::uint64_t total, int ranks) {
  // Dividing by the wrong weights gives a number at random, and so almost never one as small as
  // this.
  const auto each = static_cast<std::int64_t>(ranks);
  const std::int64_t largest = (std::int64_t{1} << 48U) / (each * each);
  std::vector<std::uint64_t> by_receiver;
  by_receiver.reserve(static_cast<std::size_t>(ranks));
  for (int to = 0; to < ranks; ++to) by_receiver.push_back(inverse_of(receiver_weight(to)));
  for (int from = 0; from < ranks; ++from) {
    const std::uint64_t rest = total * inverse_of(sender_weight(from));
    int to = 0;
    for (const std::uint64_t inverse : by_receiver) {
      const auto surplus = static_cast<std::int64_t>(rest * inverse);
      if (-largest < surplus && surplus < largest) return unequal_pair{from, to, surplus};
      ++to;
    }
  }
  return std::nullopt;
}

}  // namespace SPANCL_NAMESPACE::detail
