#pragma once

#include <spancl/detail/compare/calls.hpp>
#include <spancl/detail/watchdog/report.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Compares the calls that the ranks of one communicator have all made. That some rank has made
/// more than another is no difference here.
class group_comparison {
 public:
  group_comparison() = default;

  /// `by_rank` is null where there is no report.
  group_comparison(std::span<const report* const> by_rank, named_group group)
      : by_rank_(by_rank), group_(std::move(group)) {
    compare_collectives();
    if (disagreement_.empty()) compare_balances();
    do_collectives_differ_ = !disagreement_.empty();
    for (const report* told : by_rank_) {
      if (told == nullptr) continue;
      for (const transfer_total& own : told->transfers) {
        if (own.is_send) compare_transfers(*told, own);
      }
    }
  }

  [[nodiscard]] const std::string& disagreement() const { return disagreement_; }
  /// Names the first kept call that the ranks made at different source lines, if there is one.
  [[nodiscard]] const std::string& parting() const { return parting_; }

  /// Whether that rank takes part in the calls that differ.
  [[nodiscard]] bool involves(int rank) const {
    return do_collectives_differ_ || in_transfer_.contains(rank);
  }

  /// The ranks whose whole histories would show more than their checksums have.
  [[nodiscard]] const std::set<int>& witnesses() const { return witnesses_; }
  /// True if that is so although they may not be apart for long.
  [[nodiscard]] bool has_unknown_views() const { return has_unknown_views_; }

 private:
  /// The one that the others are compared with: of those with a history, the furthest by `length`.
  [[nodiscard]] const report* reference(const auto& length) const {
    const report* best = nullptr;
    const auto merit = [&](const report* told) {
      return told == nullptr ? std::pair(-1, std::uint64_t{0})
                             : std::pair(told->calls.size() > 1 ? 1 : 0, length(*told));
    };
    for (const report* told : by_rank_) {
      if (merit(told) > merit(best)) best = told;
    }
    return best;
  }

  [[nodiscard]] std::vector<rank_call> versions_of(std::uint64_t number) const {
    std::vector<rank_call> calls;
    calls.reserve(by_rank_.size());
    for (const report* told : by_rank_) {
      calls.push_back({static_cast<int>(calls.size()),
                       told != nullptr ? told->collective_numbered(number) : nullptr});
    }
    return calls;
  }

  void compare_collectives() {
    const report* furthest = reference([](const report& told) { return told.reached(); });
    if (furthest == nullptr) return;
    const report* most_views =
        reference([](const report& told) { return end_of(told.collectives.views).count; });
    series_difference first;
    std::uint64_t lines_part = nowhere;
    bool do_views_differ = false;
    std::set<std::pair<std::uint64_t, std::uint64_t>> ends;
    for (const report* model : std::set{furthest, most_views}) {
      const call_series theirs = model->series_of_collectives();
      for (const report* told : by_rank_) {
        if (told == nullptr || told == model) continue;
        const series_trails& own = told->collectives;
        const series_difference found = told->series_of_collectives().compare(theirs);
        if (std::pair(found.differs_by, found.first_kept) <
            std::pair(first.differs_by, first.first_kept))
          first = found;
        lines_part = std::min(lines_part, found.lines_part);
        if (model == most_views) do_views_differ |= views_differ(own, model->collectives);
        if (!own.ends_like(model->collectives) &&
            ends.emplace(end_of(own.calls).checksum, end_of(own.views).checksum).second)
          witnesses_.insert({told->rank, model->rank});
      }
    }
    if (lines_part < first.first_kept) parting_ = describe_parting(lines_part);
    const std::string kept =
        first.first_kept != nowhere ? compare_calls(versions_of(first.first_kept), group_) : "";
    if (first.is_named()) {
      disagreement_ = kept;
    } else if (first.exists()) {
      disagreement_ = too_old("", first.agreed_to, first.differs_by) + then(kept);
    } else if (do_views_differ) {
      disagreement_ = too_old("the shape or order of a view in ", 0, furthest->reached());
    }
  }

  bool views_differ(const series_trails& one, const series_trails& other) {
    const view_comparison found = compare_views(one.views, other.views);
    has_unknown_views_ = has_unknown_views_ || found == view_comparison::unknown;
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
    if (std::count(by_rank_.begin(), by_rank_.end(), nullptr) != 0) return;
    struct total {
      std::size_t ranks = 0;
      std::uint64_t sum = 0;
    };
    std::map<std::uint64_t, total> by_count;
    std::map<std::uint64_t, total> by_number;
    const auto add = [](total& to, std::uint64_t term) { to = {to.ranks + 1, to.sum + term}; };
    for (const report* told : by_rank_) {
      for (const milestone& mark : told->balances) add(by_count[mark.count], mark.checksum);
      for (const past_call& past : told->calls) {
        if (is_pairwise(past.what.kind)) add(by_number[past.number], past.what.typed_balance());
      }
    }
    const auto is_off = [&](const auto& one) {
      return one.second.ranks == by_rank_.size() && one.second.sum != 0;
    };
    if (const auto kept = std::find_if(by_number.begin(), by_number.end(), is_off);
        kept != by_number.end()) {
      const std::vector<rank_call> calls = versions_of(kept->first);
      disagreement_ = compare_calls(calls, group_);
      if (!disagreement_.empty()) return;
      disagreement_ = disagreement_within(*calls.front().made, group_) +
                      detail::compare_balances(calls, group_);
    } else if (std::any_of(by_count.begin(), by_count.end(), is_off)) {
      disagreement_ = too_old("what a pair of them exchanges in ", 0, by_rank_.front()->reached());
    }
  }

  void compare_transfers(const report& sender, const transfer_total& sent) {
    const report* receiver = by_rank_[static_cast<std::size_t>(sent.peer)];
    if (receiver == nullptr || receiver == &sender) return;
    const transfer_total received = receiver->total_with(sender.rank, false);
    if (received.count() == 0 || sent.marks.ends_like(received.marks)) return;
    witnesses_.insert({sender.rank, receiver->rank});
    const call_series sends = sender.series_of(sent);
    const call_series receives = receiver->series_of(received);
    const series_difference found = sends.compare(receives);
    if (!views_differ(sent.marks, received.marks) && !found.exists()) return;
    in_transfer_.insert({sender.rank, receiver->rank});
    if (!disagreement_.empty()) return;
    const std::string kept =
        found.first_kept != nowhere
            ? compare_calls(*sends.at(found.first_kept), *receives.at(found.first_kept), group_)
            : "";
    disagreement_ =
        found.is_named()
            ? kept
            : concat("a transfer on ", group_.name, " between ",
                     name_globally(std::array{sender.rank}, group_.global_ranks), " and ",
                     name_globally(std::array{receiver->rank}, group_.global_ranks),
                     " has ends that differ, and is no longer in their histories", then(kept));
  }

  std::span<const report* const> by_rank_;  // used only while it is made
  named_group group_;
  std::string disagreement_;
  std::string parting_;
  std::set<int> in_transfer_;  // ranks with a transfer whose ends differ
  std::set<int> witnesses_;
  bool do_collectives_differ_ = false;
  bool has_unknown_views_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
