#pragma once

#include <spancl/core/detail/text.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// "global rank 3", and then "(rank 1 there)" if the communicator numbers it otherwise.
inline std::string name_globally(std::span<const int> ranks, std::span<const int> global_ranks) {
  std::vector<int> global;
  for (const int rank : ranks) global.push_back(global_ranks[static_cast<std::size_t>(rank)]);
  const bool is_same = std::equal(ranks.begin(), ranks.end(), global.begin());
  return concat("global ", name_ranks(global), is_same ? "" : " (" + name_ranks(ranks) + " there)");
}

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

  /// "global ranks 0, 1 did this" for each answer.
  [[nodiscard]] std::vector<std::string> lines(std::span<const int> global_ranks) const {
    std::vector<std::string> all;
    all.reserve(answers_.size() + 1);
    for (const auto& [answer, ranks] : answers_)
      all.push_back(name_globally(ranks, global_ranks) + " " + answer);
    if (others_ != 0) all.push_back(concat("and so on for ", others_, " more ranks"));
    return all;
  }

  /// "4 on ranks 0, 1; 3 on rank 2".
  [[nodiscard]] std::string print(std::string_view before_ranks) const {
    std::string text;
    for (const auto& [answer, ranks] : answers_) {
      if (!text.empty()) text += "; ";
      text += concat(answer, before_ranks, name_ranks(ranks));
    }
    return others_ == 0 ? text : concat(text, "; and so on for ", others_, " more ranks");
  }

 private:
  static constexpr std::size_t most_answers = 8;

  std::vector<std::pair<std::string, std::vector<int>>> answers_;
  std::size_t others_ = 0;
};

/// A long message has its cause on the first line, and the rest indented below.
inline std::string indented(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += "\n  " + line;
  return text;
}

}  // namespace SPANCL_NAMESPACE::detail
