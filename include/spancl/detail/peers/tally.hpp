#pragma once

#include <spancl/core/detail/text.hpp>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Which ranks gave which answer, in the order in which each answer was first seen.
class tally {
 public:
  void add(int rank, const std::string& answer) {
    for (auto& [known, ranks] : answers_) {
      if (known != answer) continue;
      ranks.insert(std::upper_bound(ranks.begin(), ranks.end(), rank), rank);
      return;
    }
    if (answers_.size() < most_answers) {
      answers_.push_back({answer, {rank}});
    } else {
      ++others_;
    }
  }

  /// The number of different answers, up to a few.
  [[nodiscard]] std::size_t size() const { return answers_.size(); }

  /// "ranks 0, 1 did this; rank 2 did that". With " on ", it is "4 on ranks 0, 1; 3 on rank 2".
  [[nodiscard]] std::string print(std::string_view before_ranks = "") const {
    std::string text;
    for (const auto& [answer, ranks] : answers_) {
      if (!text.empty()) text += "; ";
      text += before_ranks.empty() ? concat(name_ranks(ranks), " ", answer)
                                   : concat(answer, before_ranks, name_ranks(ranks));
    }
    return others_ == 0 ? text : concat(text, "; and so on for ", others_, " more ranks");
  }

 private:
  static constexpr std::size_t most_answers = 8;

  std::vector<std::pair<std::string, std::vector<int>>> answers_;
  std::size_t others_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail
