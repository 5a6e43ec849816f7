#pragma once

#include <spancl/detail/peers/disagreement.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// One rank's history, as it tells it to the rank that explains a hang.
struct report {
  static constexpr std::size_t longest_failure = 300;

  bool is_closed = false;
  std::string failure;           // why its communicator had failed, if it had
  std::vector<past_call> calls;  // newest first
  std::uint64_t collectives = 0;

  static report of(const call_history& history, bool is_closed, std::string_view failure) {
    report told{is_closed, std::string(failure.substr(0, longest_failure)), {}};
    // If the owner records meanwhile, the numbers shift. A rank that busy is rarely the stuck one.
    for (int attempt = 0; attempt < 3; ++attempt) {
      const std::uint64_t before = history.recorded();
      told.collectives = history.collectives();
      for (std::size_t age = 0; age < history.kept(); ++age) told.calls.push_back(history.at(age));
      if (history.recorded() == before) break;
      told.calls.clear();
    }
    return told;
  }

  static auto fields(auto& self) {
    return std::tie(self.is_closed, self.failure, self.calls, self.collectives);
  }

  [[nodiscard]] const past_call* find(std::uint64_t number) const {
    for (const past_call& past : calls) {
      if (past.number == number && !is_point_to_point(past.what.kind())) return &past;
    }
    return nullptr;
  }
};

/// One entry per rank; empty for a rank that did not answer.
using reports = std::vector<std::optional<report>>;

inline std::vector<const past_call*> calls_numbered(const reports& all, std::uint64_t number) {
  std::vector<const past_call*> by_rank;
  for (const auto& told : all) by_rank.push_back(told ? told->find(number) : nullptr);
  return by_rank;
}

inline std::string first_disagreement(const reports& all) {
  std::vector<std::uint64_t> numbers;
  for (const auto& told : all) {
    if (!told) continue;
    for (const past_call& past : told->calls) numbers.push_back(past.number);
  }
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  for (const std::uint64_t number : numbers) {
    const std::string found = find_disagreement(calls_numbered(all, number));
    if (!found.empty()) return concat("the ranks disagree about call ", number, ": ", found);
  }
  return "";
}

/// What a rank that answered contributes to a hang, or nothing.
inline std::string find_lag(const report& told, const reports& all, std::uint64_t furthest) {
  std::string lag;
  if (told.collectives < furthest) {
    lag = concat("did not reach call ", told.collectives + 1);
    for (const past_call* missed : calls_numbered(all, told.collectives + 1)) {
      if (missed == nullptr) continue;
      lag = "did not reach " + describe(*missed);
      break;
    }
  }
  const auto add = [&](const std::string& more) { lag += lag.empty() ? more : ", and " + more; };
  // Its history may then hold calls that it never launched.
  if (!told.failure.empty()) add("had failed (" + told.failure + ")");
  if (told.is_closed) add("closed the communicator");
  if (told.calls.empty()) return lag;
  const past_call& last = told.calls.front();
  if (!lag.empty()) return lag + " (last made: " + describe(last) + ")";
  return is_point_to_point(last.what.kind()) ? "last called " + describe(last) : "";
}

/// Why the ranks that gave these reports may be stuck.
inline std::string explain_hang(const reports& all) {
  std::uint64_t furthest = 0;
  for (const auto& told : all) furthest = std::max(furthest, told ? told->collectives : 0);
  const std::string silence = furthest == 0
                                  ? "did not answer: exited, killed or stopped"
                                  : concat("did not reach call ", furthest,
                                           " or died in it (no answer: exited, killed or stopped)");
  tally lagging;
  int rank = 0;
  for (const auto& told : all) {
    const std::string lag = told ? find_lag(*told, all, furthest) : silence;
    if (!lag.empty()) lagging.add(rank, lag);
    ++rank;
  }
  const std::string disagreement = first_disagreement(all);
  if (lagging.size() == 0 && disagreement.empty()) {
    if (furthest == 0) return "all ranks answered, so look at their streams or the network";
    return concat("all ranks answered, and their calls agree up to call ", furthest,
                  ", so look at their layouts, their other communicators, other work on their "
                  "streams, their own errors, or the network");
  }
  return disagreement + (!disagreement.empty() && lagging.size() != 0 ? "; " : "") +
         lagging.print();
}

}  // namespace SPANCL_NAMESPACE::detail
