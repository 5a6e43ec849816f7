#pragma once

// The one comparison of the ranks' versions of a call, and its wording. Checked mode, the watchdog
// and the host's shared memory only carry the summaries here.

#include <spancl/detail/compare/counts.hpp>
#include <spancl/detail/compare/tally.hpp>
#include <spancl/detail/compare/text.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// One rank's version of a call. `made` is null if that is not known.
struct rank_call {
  int rank;
  const past_call* made;
};

/// The first line of every message about calls that differ.
inline std::string disagreement_about(const past_call& subject, const named_group& group) {
  const std::string which = is_point_to_point(subject.what.kind) ? "a transfer"
                            : subject.number == 0                ? "a call"
                                                                 : concat("call ", subject.number);
  return concat("the ranks disagree about ", which, " on ", group.name, ":");
}

/// Who called what, if the versions do not agree; else nothing.
inline std::string compare_calls(std::span<const rank_call> versions, const named_group& group) {
  const past_call* first = nullptr;
  call_summary fullest;  // a flat buffer or an idle rank agrees with those that do not agree
  bool all_agree = true;
  bool only_counts_differ = true;
  bool shapes_differ = false;
  for (const auto [rank, made] : versions) {
    if (made == nullptr) continue;
    call_summary what = made->what;
    if (first == nullptr) std::tie(first, fullest) = std::pair(made, what);
    all_agree = all_agree && agree(what, fullest);
    shapes_differ = shapes_differ || what.shape != fullest.shape;
    if (what.view == view_shape::flat) what.view = fullest.view;
    if (what.balance != 0 || fullest.balance == 0) fullest = what;
    what.count = first->what.count;
    only_counts_differ = only_counts_differ && what == first->what;
  }
  if (all_agree) return "";

  tally callers;
  std::vector<std::string> counts;
  bool read_alike = true;
  for (const auto [rank, made] : versions) {
    counts.push_back(made != nullptr ? concat(made->what.count) : "?");
    if (made == nullptr) continue;
    const std::string what = describe_what(*made);
    read_alike = read_alike && what == describe_what(*first);
    callers.add(rank, concat("called ", what, made->where.empty() ? "" : " at ", made->where));
  }
  std::vector<std::string> lines = callers.lines(group.global_ranks);
  if (only_counts_differ) {
    lines.push_back("the counts are " + join(counts));
  } else if (shapes_differ && is_point_to_point(first->what.kind)) {
    lines.emplace_back(
        "one comes before a collective that is made of transfers, and the other after it; NCCL "
        "pairs transfers by their order alone, so each gets the other's data");
  } else if (read_alike) {
    lines.emplace_back("the sizes of their blocks differ");
  }
  return disagreement_about(*first, group) + indented(lines);
}

/// `sent` and `expected` are the two counts, or words for their difference.
inline std::string describe_unequal_pair(std::span<const rank_call> by_rank,
                                         const named_group& group, std::size_t from, std::size_t to,
                                         const std::string& sent, const std::string& expected) {
  return indented({concat("rank ", from, " sends ", sent, " elements to rank ", to, " at ",
                          by_rank[from].made->where, ","),
                   concat(expected, " at ", by_rank[to].made->where),
                   concat("the sender is global rank ", group.global_ranks[from],
                          ", and the receiver global rank ", group.global_ranks[to])});
}

/// Lines on a sender whose count is not the one that its receiver expects, or nothing. It needs
/// every rank's version.
inline std::string compare_balances(std::span<const rank_call> by_rank, const named_group& group) {
  std::uint64_t total = 0;
  for (const rank_call& one : by_rank) total += one.made->what.balance;
  if (total == 0) return "";
  const auto pair = only_unequal_pair(total, static_cast<int>(by_rank.size()));
  if (!pair) {
    return is_any(by_rank[0].made->what.kind, operation::dispatch, operation::combine)
               ? "\n  their routings differ in the rows that one rank sends and another expects"
               : "\n  several ranks send other counts than their receivers expect";
  }
  return describe_unequal_pair(
      by_rank, group, static_cast<std::size_t>(pair->from), static_cast<std::size_t>(pair->to),
      pair->surplus > 0 ? concat(pair->surplus, " more") : concat(-pair->surplus, " fewer"),
      concat("than rank ", pair->to, " expects"));
}

/// The first line of a message about calls that read alike.
inline std::string disagreement_within(const past_call& subject, const named_group& group) {
  return concat(disagreement_about(subject, group), " ", describe_what(subject), " at ",
                subject.where);
}

/// The same for the two ends of a transfer, in either order. Each names the other's rank.
inline std::string compare_calls(const past_call& one, const past_call& other,
                                 const named_group& group) {
  std::array<rank_call, 2> ends{{{other.what.peer, &one}, {one.what.peer, &other}}};
  if (one.what.kind != operation::send) std::swap(ends[0], ends[1]);
  return compare_calls(ends, group);
}

}  // namespace SPANCL_NAMESPACE::detail
