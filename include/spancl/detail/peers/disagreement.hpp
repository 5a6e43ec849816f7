#pragma once

#include <spancl/detail/peers/tally.hpp>
#include <spancl/detail/state/history.hpp>

#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Who called what, if the calls are not all the same; else nothing. Null stands for a rank whose
/// call is unknown. Source lines may differ.
inline std::string find_disagreement(const std::vector<const past_call*>& by_rank) {
  const past_call* first = nullptr;
  bool same_signature = true;
  bool same_count = true;
  for (const past_call* made : by_rank) {
    if (made == nullptr) continue;
    if (first == nullptr) first = made;
    same_signature = same_signature && made->what.bits() == first->what.bits();
    same_count = same_count && made->count == first->count;
  }
  if (same_signature && same_count) return "";

  tally callers;
  std::vector<std::string> counts;
  int rank = 0;
  for (const past_call* made : by_rank) {
    if (made != nullptr)
      callers.add(rank, "called " + describe_arguments(*made) + " at " + made->where);
    counts.push_back(made != nullptr ? concat(made->count) : "?");
    ++rank;
  }
  return callers.print() + (same_signature ? "; the counts are " + join(counts) : "");
}

}  // namespace SPANCL_NAMESPACE::detail
