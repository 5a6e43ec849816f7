#pragma once

// The rules for the counts that a routing is made from. Every rank applies them to every rank's
// list, so all come to the same verdict.

#include <spancl/core/detail/buffer_facts.hpp>
#include <spancl/core/detail/counts.hpp>
#include <spancl/core/detail/faults.hpp>
#include <spancl/core/detail/token.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A router leaves its counts on the device, so that is a likely mistake.
template <class Counts>
consteval fault counts_fault() {
  if constexpr (buffer<const Counts>) {
    if (buffer_inspector<const Counts&>::of_type().space == memory_space::device) {
      return fault::counts_not_on_host;
    }
  }
  return integer_range<Counts> ? fault::none : fault::counts_not_on_host;
}

template <class Counts>
std::vector<any_count> count_list(const Counts& counts) {
  std::vector<any_count> list;
  if constexpr (explain<counts_fault<Counts>()>()) {
    for (const any_count count : counts) list.push_back(count);
  }
  return list;
}

/// What the other ranks need to know of one rank's counts.
struct count_summary {
  static count_summary of(std::span<const any_count> counts) {
    count_summary summary{.length = counts.size(), .first_negative = counts.size()};
    for (std::size_t expert = 0; expert < counts.size(); ++expert) {
      const any_count count = counts[expert];
      if (count.is_negative()) return {counts.size(), expert, count.value()};
      summary.total = add(summary.total, count.value());
      summary.checksum = mix(summary.checksum + count.value());
    }
    return summary;
  }

  /// A sum that stops at the first value beyond `largest_count`.
  static std::uint64_t add(std::uint64_t total, std::uint64_t more) {
    return total > largest_count || more > largest_count - total ? largest_count + 1 : total + more;
  }

  std::uint64_t length = 0;
  std::uint64_t first_negative = 0;  // `length` if there is none
  std::uint64_t total = 0;           // or that negative count
  std::uint64_t checksum = 0;
};

/// Why no routing can be made from all ranks' counts, or nothing.
[[gnu::cold]] inline std::string routing_fault(std::span<const count_summary> by_rank) {
  std::uint64_t total = 0;
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const count_summary& one = by_rank[rank];
    if (one.length == 0) return concat("rank ", rank, " has no counts, but needs one per expert");
    if (one.length % by_rank.size() != 0) {
      return concat("rank ", rank, " has counts for ", one.length,
                    " experts, which do not divide evenly among ", by_rank.size(), " ranks");
    }
    if (one.length != by_rank[0].length) {
      return concat("rank ", rank, " has counts for ", one.length, " experts, but rank 0 for ",
                    by_rank[0].length);
    }
    if (one.first_negative != one.length) {
      return concat("rank ", rank, " has the negative count ", static_cast<std::int64_t>(one.total),
                    " for expert ", one.first_negative);
    }
    total = count_summary::add(total, one.total);
    if (total > largest_count) return concat("the total overflows at the counts of rank ", rank);
  }
  return "";
}

}  // namespace SPANCL_NAMESPACE::detail
