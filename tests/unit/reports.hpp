#pragma once

// Makes up what ranks tell the watchdog, for the tables in progress.cpp and diagnosis.cpp.

#include <spancl/detail/watchdog/report.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace reports {

namespace detail = spancl::detail;
using detail::report;
using reason = detail::watch_link::reason;
using spancl::collective;

inline constexpr std::int64_t timeout_ms = 1000;

/// A call on floats.
struct step {
  collective kind;
  std::size_t count;
  int peer = 0;  // or the root
};

inline step sum(std::size_t count) { return {collective::all_reduce, count}; }
inline step broadcast(std::size_t count, int root) { return {collective::broadcast, count, root}; }
inline step send(std::size_t count, int to) { return {collective::send, count, to}; }
inline step recv(std::size_t count, int from) { return {collective::recv, count, from}; }

/// The only place that knows how calls are recorded. Keeps the last `kept` of them.
inline void record(report& told, int ranks, const std::vector<step>& steps, std::size_t kept) {
  const auto history = std::make_unique<detail::call_history>(ranks);
  for (const step& one : steps) {
    detail::call c{.kind = detail::operation_of(one.kind), .count = one.count};
    c.type = {detail::scalar::float32, 1};
    if (one.kind == collective::all_reduce) c.op.code = detail::op_code::sum;
    (detail::is_point_to_point(c.kind) ? c.peer : c.root) = one.peer;
    history->record(c, false);
  }
  told.read(*history, ranks, kept);
  for (detail::past_call& past : told.calls) past.where = "train.cu:9";
}

struct group {
  std::string name;
  std::vector<int> global_ranks;

  /// A rank that has made these calls, has seen them finish, and has done nothing for a timeout.
  [[nodiscard]] report rank(int own, const std::vector<step>& steps, std::size_t kept = 99) const {
    report told;
    told.key = "job/" + name;
    told.name = detail::quote(name);
    told.rank = own;
    told.members = detail::to_runs(global_ranks);
    told.still_ms = told.limit_ms = timeout_ms;
    told.is_overdue = true;
    record(told, static_cast<int>(global_ranks.size()), steps, kept);
    return told;
  }
};

/// Its last call is not known to have finished.
inline report waiting(report told) {
  told.may_be_waiting = true;
  return told;
}

/// Its last call is known not to have finished.
inline report stuck(report told) {
  told.stuck_in = describe(told.calls.front());
  return waiting(told);
}

inline report giving_up(reason why, report told) {
  told.giving_up = why;
  told.has_given_up = why == reason::timeout;
  told.has_had_error = why == reason::error;
  if (why == reason::mismatch) told.failure = "the ends differ";
  return waiting(told);
}

/// Its communicator failed earlier: by a timeout, by a backend's error, or for `none` by an abort.
inline report failed(reason why, report told) {
  told.failure = "it broke";
  told.has_given_up = why == reason::timeout;
  told.has_had_error = why == reason::error;
  return told;
}

inline report closed(report told) {
  told.is_closed = true;
  told.is_overdue = false;
  return told;
}

inline report in_open_batch(report told) {
  told.is_batch_open = true;
  return told;
}

inline report still_for(std::int64_t milliseconds, report told) {
  told.still_ms = milliseconds;
  told.is_overdue = milliseconds >= timeout_ms;
  return told;
}

/// A finding has been printed since it last moved.
inline report reported(report told) {
  told.is_reported = true;
  return told;
}

/// Checks that `text` has the `parts` in order, the first on its first line; or that both are
/// empty.
inline void check_says(const std::string& text, const std::vector<std::string>& parts) {
  CAPTURE(text);
  REQUIRE(text.empty() == parts.empty());
  if (!parts.empty()) CHECK(text.find(parts.front()) < text.find('\n'));
  std::size_t from = 0;
  for (const std::string& part : parts) {
    CAPTURE(part);
    from = text.find(part, from);
    REQUIRE(from != std::string::npos);
    from += part.size();
  }
}

}  // namespace reports
