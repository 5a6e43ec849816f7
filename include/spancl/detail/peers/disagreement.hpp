#pragma once

#include <spancl/core/detail/text.hpp>
#include <spancl/detail/state/history.hpp>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Ranks sorted by what they did, in the order in which each deed was first seen.
class camps {
 public:
  void add(int rank, const std::string& deed) {
    for (auto& [known, ranks] : camps_) {
      if (known == deed) {
        ranks.push_back(rank);
        return;
      }
    }
    if (camps_.size() < most) {
      camps_.push_back({deed, {rank}});
      return;
    }
    ++others_;
  }

  [[nodiscard]] std::size_t size() const { return camps_.size(); }

  /// "ranks 0, 1 did this; rank 2 did that".
  [[nodiscard]] std::string print() const {
    std::string text;
    for (const auto& [deed, ranks] : camps_) {
      text += concat(text.empty() ? "" : "; ", name_ranks(ranks), " ", deed);
    }
    return others_ == 0 ? text : concat(text, "; and so on for ", others_, " more ranks");
  }

 private:
  static constexpr std::size_t most = 8;

  std::vector<std::pair<std::string, std::vector<int>>> camps_;
  std::size_t others_ = 0;
};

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

  camps callers;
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
