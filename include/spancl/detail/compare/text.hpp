#pragma once

#include <spancl/detail/rendezvous/tally.hpp>
#include <spancl/detail/state/history.hpp>

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Who called what, on indented lines, if the calls are not all the same; else nothing. Null stands
/// for a rank whose call is unknown. Source lines may differ.
inline std::string find_disagreement(const std::vector<const past_call*>& by_rank,
                                     std::span<const int> global_ranks) {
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
  return indented(callers.lines(global_ranks)) +
         (same_signature ? "\n  the counts are " + join(counts) : "");
}

/// Why a send and its receive do not fit, or nothing.
inline std::string find_unequal_ends(const past_call& send, const past_call& receive,
                                     std::string_view group, std::span<const int> global_ranks) {
  if (transfer_term(send.what, send.count) == transfer_term(receive.what, receive.count)) return "";
  const auto line = [&](const past_call& own, const past_call& other) {
    return name_globally(std::array{other.what.root()}, global_ranks) + " called " + describe(own);
  };
  return concat("a send on ", quote(group), " does not match its receive:",
                indented({line(send, receive), line(receive, send)}));
}

}  // namespace SPANCL_NAMESPACE::detail
