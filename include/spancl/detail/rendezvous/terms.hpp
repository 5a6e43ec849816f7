#pragma once

// What the ranks of a new communicator must share, however they meet.

#include <spancl/detail/compare/tally.hpp>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Phrases such as "checked mode on", in an order that all ranks share. One may be left out where a
/// setting has its default.
using term_list = std::vector<std::string>;

struct rank_terms {
  int rank = 0;
  term_list terms;
};

/// "the ranks disagree: ...", with only the terms that differ; or nothing.
inline std::string compare_terms(std::span<const rank_terms> ranks) {
  term_list common = ranks.front().terms;
  for (const rank_terms& one : ranks) {
    std::erase_if(common, [&](const std::string& term) {
      return std::count(one.terms.begin(), one.terms.end(), term) == 0;
    });
  }
  tally answers;
  for (const rank_terms& one : ranks) {
    std::string own;
    for (const std::string& term : one.terms) {
      if (std::count(common.begin(), common.end(), term) == 0)
        own += concat(own.empty() ? "" : " and ", term);
    }
    answers.add(one.rank, own.empty() ? "the default" : own);
  }
  return answers.size() > 1 ? concat("the ranks disagree: ", answers.print(" for ")) : "";
}

}  // namespace SPANCL_NAMESPACE::detail
