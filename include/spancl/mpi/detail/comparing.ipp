#pragma once

#include <spancl/detail/batch/open_batch.hpp>
#include <spancl/detail/compare/collectives.hpp>
#include <spancl/detail/state/checked_mode.hpp>
#include <spancl/detail/watchdog/progress.hpp>
#include <spancl/mpi/detail/comparing.hpp>

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// Compares each collective by itself, just before it runs, because ranks need not batch alike.
class gathering_checker final : public call_checker {
 public:
  gathering_checker(communicator_state& state, summary_carrier carrier)
      : state_(state), carrier_(carrier) {}

  void note_call(const call& c, const operand& in, const operand& out) override {
    if (!is_point_to_point(c.kind))
      note(c, checked_call::of(state_.history.upcoming(c), state_.size, in, out));
  }

  void note_refusal(const call& c, std::string_view cause) override {
    note(c, {state_.history.upcoming(c), std::string(cause)});
  }

  void post() override {}

  verdict await() override {
    return noted_.empty() || state_.in_batch.is_member() ? verdict{} : compare_next();
  }

  /// The others get the refusal in place of the first call that was not run.
  void drop() override {
    auto noted = std::exchange(noted_, {});
    const auto refused = std::find_if(noted.begin(), noted.end(),
                                      [](const auto& one) { return !one.second.refusal.empty(); });
    if (refused == noted.end() || state_.failed() || carrier_.has_ended()) return;
    auto& [c, first] = noted.front();
    if (refused != noted.begin()) first.refusal = refused->second.as_cause_of_drop();
    require_agreement(state_, c, compare(c, first));
  }

 private:
  void note(const call& c, checked_call summary) {
    noted_.emplace_back(c, std::move(summary));
    // A batch that is refused as it ends is no longer open, and runs no step.
    if (!state_.in_batch.is_member() || state_.batch() == nullptr) return;
    state_.batch()->steps.add({.kind = step_kind::blocking}, [this, c] {
      // After MPI's end, the call's own step throws.
      if (!carrier_.has_ended()) require_agreement(state_, c, compare_next());
    });
  }

  verdict compare_next() {
    const auto [c, summary] = std::move(noted_.front());
    noted_.pop_front();
    return compare(c, summary);
  }

  verdict compare(const call& c, const checked_call& own) {
    state_.links.watch()->note_comparing(own.made);
    const activity_scope scope(state_.progress, activity::waiting);
    const std::string_view all = carrier_.gather(state_, c, encode(own));
    if (all.empty()) {
      return {verdict::timeout, concat("timed out after ", state_.timeout(),
                                       " in checked mode; pending: ", describe(own.made))};
    }
    const std::size_t each = all.size() / state_.global_ranks.size();
    std::vector<std::vector<checked_call>> by_rank;
    for (std::size_t at = 0; at < all.size(); at += each) {
      by_rank.push_back({decode<checked_call>(all.substr(at, each))});
    }
    return judge_launch(by_rank, state_.group());
  }

  communicator_state& state_;
  summary_carrier carrier_;
  std::list<std::pair<call, checked_call>> noted_;
};

void check_collectives(communicator_state& state, summary_carrier carrier) {
  state.links.attach(std::make_unique<gathering_checker>(state, carrier));
}

std::string compare_ends(const communicator_state& state, const past_call& own,
                         std::string_view other) {
  return compare_calls(own, decode<past_call>(other), state.group());
}

std::string encode_report(const communicator_state& state, std::size_t most) {
  return encode(report::of(state, most));
}

std::string compare_reports(std::string_view all, bool are_level) {
  std::vector<report> reports(from_runs(decode<report>(all).members).size());
  const std::size_t each = all.size() / reports.size();
  for (report& told : reports) {
    told = decode<report>(all.substr(0, each));
    told.is_complete = are_level;
    all.remove_prefix(each);
  }
  group_progress group(reports.front());
  for (const report& told : reports) group.add(told);
  group.compare([](int /*global_rank*/) { return false; });
  return group.mismatch();
}

}  // namespace SPANCL_NAMESPACE::detail::host
