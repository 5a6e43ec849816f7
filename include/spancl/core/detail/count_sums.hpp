#pragma once

// In an uneven call each rank, or each pair of ranks, has a count of its own. Ranks compare them as
// sums in which every count has another weight. The sums wrap.

#include <spancl/core/detail/mix.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

// Odd, so that no count times a weight is zero.
constexpr std::uint64_t sender_weight(int rank) {
  return mix(2 * static_cast<std::uint64_t>(rank)) | 1U;
}
constexpr std::uint64_t receiver_weight(int rank) {
  return mix((2 * static_cast<std::uint64_t>(rank)) + 1) | 1U;
}

/// A count for each rank. Either sum can stand for the list.
struct count_sums {
  std::uint64_t as_senders = 0;
  std::uint64_t as_receivers = 0;

  constexpr void add(int rank, std::uint64_t count) {
    as_senders += count * sender_weight(rank);
    as_receivers += count * receiver_weight(rank);
  }

  /// Only `rank` has any.
  static constexpr count_sums of(int rank, std::uint64_t count) {
    return {count * sender_weight(rank), count * receiver_weight(rank)};
  }

  [[nodiscard]] constexpr count_sums times(std::uint64_t width) const {
    return {as_senders * width, as_receivers * width};
  }
};

/// What `rank` sends less what it expects. Over all ranks it comes to zero if every pair agrees.
constexpr std::uint64_t balance_of(int rank, count_sums sent, count_sums received) {
  return (sender_weight(rank) * sent.as_receivers) - (receiver_weight(rank) * received.as_senders);
}

}  // namespace SPANCL_NAMESPACE::detail
