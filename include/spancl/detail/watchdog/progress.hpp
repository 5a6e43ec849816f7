#pragma once

#include <spancl/detail/watchdog/comparison.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Compares the reports of one communicator's ranks: who differs, who is late, and who waits.
class group_progress : public group_reports {
 public:
  /// What one rank has failed to do.
  struct delay {
    int rank;
    std::string text;
    const report* told;  // null if it did not answer
  };

  using group_reports::group_reports;

  void add(const report& told) {
    if (told.name.size() > name.size()) name = told.name;  // it has a namesake there
    if (std::cmp_less(told.rank, by_rank.size()))
      by_rank[static_cast<std::size_t>(told.rank)] = &told;
  }

  /// Call it once, after the last `add`. `is_silent` tells of a global rank whether it was asked
  /// and did not answer.
  void compare(function_ref<bool(int)> is_silent) {
    for (const report* told : by_rank) {
      if (told == nullptr) continue;
      answered.push_back(told);
      furthest = std::max(furthest, told->reached());
    }
    calls_ = group_comparison(*this).run();
    are_checksums_unclear_ = !calls_.witnesses.empty();
    for (int rank = 0; rank < static_cast<int>(by_rank.size()); ++rank) {
      if (const report* told = at(rank)) {
        find_lag(*told);
      } else if (is_silent(global_of(rank))) {
        delays_.push_back({rank, silence(), nullptr});
        hold_up_from(0);
      }
    }
    for (const report* told : answered) {
      for (const transfer_total& own : told->transfers) find_missing_end(*told, own);
    }
  }

  [[nodiscard]] const std::string& disagreement() const { return calls_.disagreement; }
  [[nodiscard]] const std::string& parting() const { return calls_.parting; }
  [[nodiscard]] const std::vector<delay>& delays() const { return delays_; }
  [[nodiscard]] bool differs() const { return !disagreement().empty() || !delays_.empty(); }

  /// Why its data cannot be trusted, however long the ranks go on; or nothing. A rank that has
  /// failed by itself has had an exception, and its history may hold calls that were never
  /// launched.
  [[nodiscard]] std::string mismatch() const {
    if (any([](const report& told) {
          return told.is_tentative || (!told.failure.empty() && !told.was_aborted);
        }))
      return "";
    std::vector<std::string> lines;
    std::string text = disagreement();
    if (text.empty()) {
      if (delays_.empty() || !have_all_answered() ||
          any([](const report& told) { return !told.is_complete; }))
        return "";
      text = concat("the ranks disagree about how many calls there are on ", name, ":");
      tally late;
      for (const delay& one : delays_) late.add(one.rank, one.text);
      lines = late.lines(global_ranks);
    }
    if (!parting().empty()) lines.push_back(parting());
    return text + indented(lines);
  }

  /// True if the checksums leave room for a difference that may not be seen later.
  [[nodiscard]] bool needs_histories() const {
    return calls_.has_unknown_views || (are_checksums_unclear_ && any([](const report& told) {
                                          return told.has_come_to_rest;
                                        }));
  }

  /// Whether a disagreement or a delay keeps that rank waiting.
  [[nodiscard]] bool holds_up(const report& told) const {
    return told.may_be_waiting &&
           (told.reached() >= held_up_from_ || calls_.in_transfer.contains(told.rank) ||
            calls_.are_in_collectives);
  }

  /// Whether it waits for a call that a rank can no longer make, so that waiting is in vain.
  [[nodiscard]] bool is_deserted(const report& told) const {
    return told.may_be_waiting &&
           (told.reached() >= deserted_from_ || deserted_.contains(told.rank));
  }

  /// The failed rank that has made the fewest calls, or null. While another rank is late or silent,
  /// that one may be the cause, and the ranks that wait are left to name it.
  [[nodiscard]] const report* failed_rank() const {
    const auto has_failed = [](const report* told) { return told && !told->failure.empty(); };
    for (const delay& late : delays_) {
      if (!has_failed(late.told)) return nullptr;
    }
    const report* first = nullptr;
    for (const report* told : answered) {
      if (has_failed(told) && (first == nullptr || told->reached() < first->reached()))
        first = told;
    }
    return first;
  }

  /// Whether that rank's whole history would say more.
  [[nodiscard]] bool is_witness(const report& told) const {
    return calls_.witnesses.contains(told.rank);
  }

 private:
  /// The ranks that have reached this collective, or all for 0.
  void hold_up_from(std::uint64_t number) { held_up_from_ = std::min(held_up_from_, number); }

  [[nodiscard]] std::string silence() const {
    const bool is_collective_stuck = any([&](const report& told) {
      return (told.is_giving_up() || !told.stuck_in.empty()) && furthest != 0 &&
             told.reached() == furthest && !is_point_to_point(told.calls.front().what.kind);
    });
    const std::string what =
        is_collective_stuck ? concat("did not reach call ", furthest, " or died in it (no answer: ")
                            : "did not answer (";
    return concat(what, "exited, killed or stopped) on ", name);
  }

  void find_lag(const report& told) {
    if (told.reached() < furthest) {
      std::string missed = concat("call ", told.reached() + 1);
      for (const report* other : answered) {
        const past_call* made = other->reached() > told.reached()
                                    ? other->collective_numbered(told.reached() + 1)
                                    : nullptr;
        if (made == nullptr) continue;
        missed = describe(*made);
        break;
      }
      add_delay(told, concat("did not reach ", missed, " on ", name));
      hold_up_from(told.reached() + 1);
      if (told.has_left()) deserted_from_ = std::min(deserted_from_, told.reached() + 1);
    } else if (told.is_batch_open) {
      add_delay(told, concat("has not ended the grouped() that holds its calls on ", name));
      hold_up_from(0);
    } else if (!told.failure.empty() && !told.has_given_up) {
      // Its history may hold calls that it never launched.
      add_delay(told, "");
      hold_up_from(0);
    }
  }

  void add_delay(const report& told, std::string text) {
    const auto add = [&](const std::string& more) {
      text += concat(text.empty() ? "" : ", and ", more);
    };
    if (!told.failure.empty()) add(concat("had failed (", told.failure, ")"));
    if (told.is_closed) add("closed the communicator");
    if (!told.calls.empty())
      text += concat("; its last call there was ", describe(told.calls.front()));
    delays_.push_back({told.rank, std::move(text), &told});
  }

  void find_missing_end(const report& told, const transfer_total& own) {
    const report* peer = at(own.peer);
    if (peer == nullptr || peer == &told) return;
    const std::uint64_t missed = peer->transfers_with(told.rank, !own.is_send) + 1;
    if (own.count() < missed) return;
    calls_.witnesses.insert({told.rank, peer->rank});
    calls_.in_transfer.insert(told.rank);
    if (peer->has_left()) deserted_.insert(told.rank);
    if (peer->reached() < told.reached()) return;  // it has missed a collective first
    const past_call* made = told.series_of(own).at(missed);
    add_delay(*peer,
              concat("did not make the ", own.is_send ? "recv" : "send", " for ",
                     own.is_send ? "send " : "recv ", missed, " of ", name_of_rank(told.rank),
                     " on ", name, made != nullptr ? ", which is " + describe(*made) : ""));
  }

  call_differences calls_;  // to which the transfers with a missing end are added
  bool are_checksums_unclear_ = false;
  std::vector<delay> delays_;
  std::uint64_t held_up_from_ = nowhere;
  std::uint64_t deserted_from_ = nowhere;  // the same, where the late rank has left
  std::set<int> deserted_;                 // ranks with a transfer whose other rank has left
};

}  // namespace SPANCL_NAMESPACE::detail
