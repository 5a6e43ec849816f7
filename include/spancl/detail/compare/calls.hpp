#pragma once

// The one comparison of the ranks' versions of a call, and its wording. Checked mode, the watchdog
// and the host's shared memory only carry the summaries here.

#include <spancl/detail/compare/tally.hpp>
#include <spancl/detail/compare/text.hpp>

#include <array>
#include <span>
#include <string>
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
  return concat("the ranks disagree about ", which, " on ", quote(group.name), ":");
}

/// Who called what, if the versions do not agree; else nothing.
inline std::string compare_calls(std::span<const rank_call> versions, const named_group& group) {
  const past_call* first = nullptr;
  bool all_agree = true;
  bool only_counts_differ = true;
  for (const auto [rank, made] : versions) {
    if (made == nullptr) continue;
    if (first == nullptr) first = made;
    all_agree = all_agree && agree(made->what, first->what);
    call_summary recounted = made->what;
    recounted.count = first->what.count;
    only_counts_differ = only_counts_differ && recounted == first->what;
  }
  if (all_agree) return "";

  tally callers;
  std::vector<std::string> counts;
  bool read_alike = true;
  for (const auto [rank, made] : versions) {
    counts.push_back(made != nullptr ? concat(made->what.count) : "?");
    if (made == nullptr) continue;
    const std::string what = describe(made->what);
    read_alike = read_alike && what == describe(first->what);
    callers.add(rank, concat("called ", what, made->where.empty() ? "" : " at ", made->where));
  }
  std::vector<std::string> lines = callers.lines(group.global_ranks);
  if (only_counts_differ) {
    lines.push_back("the counts are " + join(counts));
  } else if (read_alike) {
    lines.emplace_back("the sizes of their blocks differ");
  }
  return disagreement_about(*first, group) + indented(lines);
}

/// The same for the two ends of a transfer, in either order. Each names the other's rank.
inline std::string compare_calls(const past_call& one, const past_call& other,
                                 const named_group& group) {
  std::array<rank_call, 2> ends{{{other.what.peer, &one}, {one.what.peer, &other}}};
  if (one.what.kind != operation::send) std::swap(ends[0], ends[1]);
  return compare_calls(ends, group);
}

}  // namespace SPANCL_NAMESPACE::detail
