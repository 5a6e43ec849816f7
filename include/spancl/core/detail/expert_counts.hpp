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

/// Why `rank` cannot send `sent` and get `received`, which is by sender, or nothing. `target` is
/// what each count of `sent` goes to.
[[gnu::cold]] inline std::string exchange_fault(std::span<const any_count> sent,
                                                std::span<const any_count> received, int ranks,
                                                int rank, const char* target) {
  if (rank < 0 || rank >= ranks) return concat("there is no rank ", rank, " among ", ranks);
  const std::size_t each = sent.size() / static_cast<std::size_t>(ranks);
  if (each == 0 || each * static_cast<std::size_t>(ranks) != sent.size())
    return concat(sent.size(), " counts do not divide evenly among ", ranks, " ranks");
  if (received.size() != sent.size())
    return concat(sent.size(), " counts are sent, but ", received.size(), " received");
  const std::size_t own = static_cast<std::size_t>(rank) * each;
  const count_summary out = count_summary::of(sent);
  const count_summary in = count_summary::of(received);
  const auto negative = [&](auto sender, const count_summary& list, std::size_t to) {
    return concat("rank ", sender, " has the negative count ",
                  static_cast<std::int64_t>(list.total), " for ", target, " ", to);
  };
  if (out.first_negative != out.length) return negative(rank, out, out.first_negative);
  if (in.first_negative != in.length)
    return negative(in.first_negative / each, in, own + (in.first_negative % each));
  if (out.total > largest_count || in.total > largest_count) return "the total overflows";
  for (std::size_t at = own; at < own + each; ++at) {
    if (sent[at].value() == received[at].value()) continue;
    return concat("this rank sends ", sent[at], " to its own ", target, " ", at, ", but expects ",
                  received[at], "; the received counts go by sender first");
  }
  return "";
}

}  // namespace SPANCL_NAMESPACE::detail
