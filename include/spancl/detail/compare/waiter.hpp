#pragma once

// Members that give different lists or names go to different meetings, and wait for each other
// there. If such waits form a circle, it is a standoff, and none of these ranks can ever go on.
// A store or MPI's messages carry the waiters to a rank that can see the circle.

#include <spancl/core/detail/token.hpp>
#include <spancl/detail/compare/tally.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// One rank in one attempt to meet the members of a group.
struct waiter {
  int rank = 0;
  std::string attempt;
  std::uint64_t topic = 0;
  std::string wanted;  // the topic in words

  static waiter of(int rank, std::string_view topic, std::string wanted) {
    return {rank, random_token(), stable_hash(topic), std::move(wanted)};
  }

  static void fields(auto& self, auto visit) {
    visit(self.rank, self.attempt, self.topic, self.wanted);
  }
};

/// For waiters of whom each waits for the next, and the last for the first. Within one meeting
/// that only means that some are slow.
bool is_standoff(const auto& circle) {
  return std::any_of(circle.begin(), circle.end(),
                     [&](const waiter& one) { return one.topic != circle.front().topic; });
}

std::string describe_standoff(const auto& stuck) {
  tally wanted;
  for (const waiter& one : stuck) wanted.add(one.rank, one.wanted);
  return "the ranks wait for each other in different groups: " + wanted.print(" for ");
}

}  // namespace SPANCL_NAMESPACE::detail
