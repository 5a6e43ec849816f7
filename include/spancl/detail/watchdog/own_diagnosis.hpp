#pragma once

// What one rank can say without comparing: which of its own calls have not finished.

#include <spancl/detail/compare/tally.hpp>
#include <spancl/detail/watchdog/report.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

inline std::string describe_wait(const report& told) {
  if (!told.stuck_in.empty()) {
    return concat("cannot finish ", told.stuck_in, " on ", told.name,
                  told.is_held_up ? ", which is held up by earlier work on its stream" : "");
  }
  return concat(
      told.is_giving_up() ? "gave up" : "may be", " waiting on ", told.name,
      told.calls.empty() ? "" : concat("; the last call made is ", describe(told.calls.front())));
}

/// Kernels on one stream run in order, so a call on one communicator can hold up another's.
inline std::string describe_other_call(const report& told) {
  return concat("also made ", describe(told.calls.front()), " on ", told.name,
                ", which is not known to have finished");
}

inline constexpr const char* different_orders =
    "calls on several communicators wait for each other if the ranks make them in different orders";

/// The first of `lines`, and a few more indented below it.
inline std::string shortened(const std::vector<std::string>& lines) {
  constexpr std::size_t most = 12;
  std::string text = lines.front();
  for (std::size_t i = 1; i < std::min(lines.size(), most); ++i) text += concat("\n  ", lines[i]);
  return lines.size() > most ? concat(text, "\n  and ", lines.size() - most, " more lines") : text;
}

/// What `diagnosis` would find from one rank's reports, at a fraction of its code. `obstacle` is
/// why no other rank can be asked, if there is any.
inline finding diagnose_own_calls(const process_status& own, std::string_view obstacle) {
  constexpr auto no_limit = std::numeric_limits<std::int64_t>::max();
  const auto waits = [](const report& told) {
    return told.is_giving_up() || !told.stuck_in.empty();
  };
  finding found;
  std::int64_t shortest_limit = no_limit;
  for (const report& told : own) {
    if (!waits(told) || !told.is_due()) continue;
    shortest_limit = std::min(shortest_limit, told.limit_ms);
    if (told.giving_up == watch_link::reason::error) continue;
    found.is_hang = found.is_certain = true;
    found.is_new = found.is_new || !told.is_reported;
  }
  if (!std::any_of(own.begin(), own.end(),
                   [&](const report& told) { return waits(told) && told.is_due(); }))
    return found;

  const auto is_included = [&](const report& told) {
    return waits(told) && told.is_part_of_hang(shortest_limit);
  };
  std::vector<std::string> lines;
  const auto add_line = [&](const report& told, const std::string& text) {
    lines.push_back(
        concat(name_globally(std::array{told.rank}, from_runs(told.members)), " ", text));
  };
  for (const report& told : own) {
    if (!is_included(told)) continue;
    found.explained.push_back(told.key);
    if (found.note_spreading_failure(told)) found.text = told.failure;
    add_line(told, describe_wait(told));
    for (const report& other : own) {
      if (!is_included(other) && other.may_be_waiting && !other.calls.empty())
        add_line(other, describe_other_call(other));
    }
  }
  if (lines.size() > 1) lines.push_back(concat(different_orders));
  if (!obstacle.empty()) lines.push_back(concat(obstacle));
  if (found.failing.empty()) found.text = shortened(lines);
  return found;
}

}  // namespace SPANCL_NAMESPACE::detail
