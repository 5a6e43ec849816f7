#pragma once

#include <spancl/detail/compare/calls.hpp>
#include <spancl/detail/watchdog/report.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The reports of one communicator's ranks.
struct group_reports {
  explicit group_reports(const report& any)
      : key(any.key),
        name(any.name),
        global_ranks(from_runs(any.members)),
        by_rank(global_ranks.size()) {}

  [[nodiscard]] const report* at(int rank) const { return by_rank[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] int global_of(int rank) const {
    return global_ranks[static_cast<std::size_t>(rank)];
  }
  [[nodiscard]] std::string name_of_rank(int rank) const {
    return name_globally(std::array{rank}, global_ranks);
  }
  [[nodiscard]] bool have_all_answered() const { return answered.size() == by_rank.size(); }

  [[nodiscard]] bool any(function_ref<bool(const report&)> test) const {
    for (const report* told : answered) {
      if (test(*told)) return true;
    }
    return false;
  }

  std::string key;
  std::string name;
  std::vector<int> global_ranks;
  std::vector<const report*> by_rank;   // null where there is no report
  std::vector<const report*> answered;  // the others
  std::uint64_t furthest = 0;           // the last collective that any has made
};

/// How the calls differ that the ranks have all made. That some rank has made more than another is
/// no difference here.
struct call_differences {
  std::string disagreement;
  /// Names the first kept call that the ranks made at different source lines, if there is one.
  std::string parting;
  bool are_in_collectives = false;
  std::set<int> in_transfer;  // the ranks that have a transfer whose ends do not match
  std::set<int> witnesses;    // those whose whole histories would show more than their checksums
  bool has_unknown_views = false;  // that is so although they may not be apart for long
};

class group_comparison {
 public:
  explicit group_comparison(const group_reports& ranks) : ranks_(ranks) {}

  call_differences run() && {
    compare_collectives();
    if (found_.disagreement.empty()) compare_balances();
    found_.are_in_collectives = !found_.disagreement.empty();
    for (const report* told : ranks_.answered) {
      for (const transfer_total& own : told->transfers) {
        if (own.is_send) compare_transfers(*told, own);
      }
    }
    return std::move(found_);
  }

 private:
  /// The one that the others are compared with: of those with a history, the furthest by `length`.
  [[nodiscard]] const report* reference(const auto& length) const {
    const auto merit = [&](const report* told) {
      return std::pair(told->calls.size() > 1, length(*told));
    };
    const report* best = ranks_.answered.front();
    for (const report* told : ranks_.answered) {
      if (merit(told) > merit(best)) best = told;
    }
    return best;
  }

  [[nodiscard]] std::vector<rank_call> versions_of(std::uint64_t number) const {
    std::vector<rank_call> calls;
    calls.reserve(ranks_.by_rank.size());
    for (const report* told : ranks_.by_rank) {
      calls.push_back({static_cast<int>(calls.size()),
                       told != nullptr ? told->collective_numbered(number) : nullptr});
    }
    return calls;
  }

  void compare_collectives() {
    if (ranks_.answered.empty()) return;
    const report* furthest = reference([](const report& told) { return told.reached(); });
    const report* most_views =
        reference([](const report& told) { return end_of(told.collectives.views).count; });
    series_difference first;
    std::uint64_t lines_part = nowhere;
    bool do_views_differ = false;
    std::set<std::uint64_t> ends;  // one witness of each is enough
    std::vector<const report*> models{furthest};
    if (most_views != furthest) models.push_back(most_views);
    for (const report* model : models) {
      const call_series theirs = model->series_of_collectives();
      for (const report* told : ranks_.answered) {
        if (told == model) continue;
        const series_trails& own = told->collectives;
        const series_difference found = told->series_of_collectives().compare(theirs);
        if (std::pair(found.differs_by, found.first_kept) <
            std::pair(first.differs_by, first.first_kept))
          first = found;
        lines_part = std::min(lines_part, found.lines_part);
        if (model == most_views) do_views_differ |= views_differ(own, model->collectives);
        if (!own.ends_like(model->collectives) &&
            ends.insert(mix(end_of(own.calls).checksum) + end_of(own.views).checksum).second)
          found_.witnesses.insert({told->rank, model->rank});
      }
    }
    if (lines_part < first.first_kept) found_.parting = describe_parting(lines_part);
    const std::string kept =
        first.first_kept != nowhere ? compare_calls(versions_of(first.first_kept), group_) : "";
    if (first.is_named()) {
      found_.disagreement = kept;
    } else if (first.exists()) {
      found_.disagreement = too_old("", first.agreed_to, first.differs_by) + then(kept);
    } else if (do_views_differ) {
      found_.disagreement = too_old("the shape or order of a view in ", 0, furthest->reached());
    }
  }

  bool views_differ(const series_trails& one, const series_trails& other) {
    const view_comparison found = compare_views(one.views, other.views);
    if (found == view_comparison::unknown) found_.has_unknown_views = true;
    return found == view_comparison::differs;
  }

  [[nodiscard]] std::string describe_parting(std::uint64_t number) const {
    tally lines;
    for (const auto [rank, made] : versions_of(number)) {
      if (made != nullptr) lines.add(rank, "made it at " + made->where);
    }
    std::string text = concat("their source lines first part at call ", number);
    const char* separator = ": ";
    for (const std::string& line : lines.lines(group_.global_ranks))
      text += concat(std::exchange(separator, ", and "), line);
    return text;
  }

  [[nodiscard]] std::string too_old(const char* what, std::uint64_t after, std::uint64_t by) const {
    const std::string calls =
        by == after + 1 ? concat("call ", by) : concat("one of calls ", after + 1, " to ", by);
    return concat("the ranks disagree about ", what, calls, " on ", group_.name,
                  ", which is no longer in their histories; checked mode would name it");
  }

  static std::string then(const std::string& kept) {
    return kept.empty() ? "" : "\n  later " + kept;
  }

  /// Only all ranks together show whether each pair agrees.
  void compare_balances() {
    if (!ranks_.have_all_answered()) return;
    struct total {
      std::size_t ranks = 0;
      std::uint64_t sum = 0;
    };
    std::map<std::uint64_t, total> by_count;
    std::map<std::uint64_t, total> by_number;
    const auto add = [](total& to, std::uint64_t term) { to = {to.ranks + 1, to.sum + term}; };
    for (const report* told : ranks_.by_rank) {
      for (const milestone& mark : told->balances) add(by_count[mark.count], mark.checksum);
      for (const past_call& past : told->calls) {
        if (is_pairwise(past.what.kind)) add(by_number[past.number], past.what.typed_balance());
      }
    }
    const auto is_off = [&](const auto& one) {
      return one.second.ranks == ranks_.by_rank.size() && one.second.sum != 0;
    };
    if (const auto kept = std::find_if(by_number.begin(), by_number.end(), is_off);
        kept != by_number.end()) {
      const std::vector<rank_call> calls = versions_of(kept->first);
      found_.disagreement = compare_calls(calls, group_);
      if (!found_.disagreement.empty()) return;
      found_.disagreement = disagreement_within(*calls.front().made, group_) +
                            detail::compare_balances(calls, group_);
    } else if (std::any_of(by_count.begin(), by_count.end(), is_off)) {
      found_.disagreement =
          too_old("what a pair of them exchanges in ", 0, ranks_.by_rank.front()->reached());
    }
  }

  void compare_transfers(const report& sender, const transfer_total& sent) {
    const report* receiver = ranks_.at(sent.peer);
    if (receiver == nullptr || receiver == &sender) return;
    const transfer_total* received = receiver->total_with(sender.rank, false);
    if (received == nullptr || sent.marks.ends_like(received->marks)) return;
    found_.witnesses.insert({sender.rank, receiver->rank});
    const call_series sends = sender.series_of(sent);
    const call_series receives = receiver->series_of(*received);
    const series_difference found = sends.compare(receives);
    if (!views_differ(sent.marks, received->marks) && !found.exists()) return;
    found_.in_transfer.insert({sender.rank, receiver->rank});
    if (!found_.disagreement.empty()) return;
    const std::string kept =
        found.first_kept != nowhere
            ? compare_calls(*sends.at(found.first_kept), *receives.at(found.first_kept), group_)
            : "";
    found_.disagreement =
        found.is_named()
            ? kept
            : concat("a transfer on ", group_.name, " between ", ranks_.name_of_rank(sender.rank),
                     " and ", ranks_.name_of_rank(receiver->rank),
                     " has ends that differ, and is no longer in their histories", then(kept));
  }

  const group_reports& ranks_;
  const named_group group_{ranks_.name, ranks_.global_ranks};
  call_differences found_;
};

}  // namespace SPANCL_NAMESPACE::detail
