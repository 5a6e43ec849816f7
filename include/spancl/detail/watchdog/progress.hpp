#pragma once

#include <spancl/detail/watchdog/comparison.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Compares the reports of one communicator's ranks: who differs, who is late, and who waits.
class group_progress {
 public:
  /// What one rank has failed to do.
  struct delay {
    int rank;
    std::string text;
    const report* told;  // null if it did not answer
  };

  explicit group_progress(const report& any)
      : key_(any.key),
        name_(any.name),
        global_ranks_(from_runs(any.members)),
        by_rank_(global_ranks_.size()) {}

  void add(const report& told) {
    if (told.name.size() > name_.size()) name_ = told.name;  // it has a namesake there
    if (std::cmp_less(told.rank, by_rank_.size()))
      by_rank_[static_cast<std::size_t>(told.rank)] = &told;
  }

  /// Call it once, after the last `add`. `is_silent` tells of a global rank whether it was asked
  /// and did not answer.
  void compare(const std::function<bool(int)>& is_silent) {
    for (const report* told : by_rank_) {
      if (told == nullptr) continue;
      answered_.push_back(told);
      furthest_ = std::max(furthest_, told->reached());
    }
    calls_ = group_comparison(by_rank_, {name_, global_ranks_});
    witnesses_ = calls_.witnesses();
    for (int rank = 0; rank < static_cast<int>(by_rank_.size()); ++rank) {
      if (const report* told = at(rank)) {
        find_lag(*told);
      } else if (is_silent(global_of(rank))) {
        delays_.push_back({rank, silence(), nullptr});
        hold_up_from(0);
      }
    }
    for (const report* told : answered_) {
      for (const transfer_total& own : told->transfers) find_missing_end(*told, own);
    }
  }

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::vector<int>& global_ranks() const { return global_ranks_; }
  [[nodiscard]] int global_of(int rank) const {
    return global_ranks_[static_cast<std::size_t>(rank)];
  }

  [[nodiscard]] const std::vector<const report*>& answered() const { return answered_; }
  [[nodiscard]] std::uint64_t furthest() const { return furthest_; }
  [[nodiscard]] const std::string& disagreement() const { return calls_.disagreement(); }
  [[nodiscard]] const std::string& parting() const { return calls_.parting(); }
  [[nodiscard]] const std::vector<delay>& delays() const { return delays_; }
  [[nodiscard]] bool differs() const { return !disagreement().empty() || !delays_.empty(); }

  [[nodiscard]] bool any(const auto& test) const {
    return std::any_of(answered_.begin(), answered_.end(),
                       [&](const report* told) { return std::invoke(test, *told); });
  }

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
      if (delays_.empty() || answered_.size() < by_rank_.size() ||
          any(std::not_fn(&report::is_complete)))
        return "";
      text = concat("the ranks disagree about how many calls there are on ", name_, ":");
      tally late;
      for (const delay& one : delays_) late.add(one.rank, one.text);
      lines = late.lines(global_ranks_);
    }
    if (!parting().empty()) lines.push_back(parting());
    return text + indented(lines);
  }

  /// True if the checksums leave room for a difference that may not be seen later.
  [[nodiscard]] bool needs_histories() const {
    return calls_.has_unknown_views() ||
           (!calls_.witnesses().empty() && any(&report::has_come_to_rest));
  }

  /// Whether a disagreement or a delay keeps that rank waiting.
  [[nodiscard]] bool holds_up(const report& told) const {
    return told.may_be_waiting && (told.reached() >= held_up_from_ ||
                                   in_transfer_.contains(told.rank) || calls_.involves(told.rank));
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
    for (const report* told : answered_) {
      if (has_failed(told) && (first == nullptr || told->reached() < first->reached()))
        first = told;
    }
    return first;
  }

  /// Whether that rank's whole history would say more.
  [[nodiscard]] bool is_witness(const report& told) const { return witnesses_.contains(told.rank); }

 private:
  [[nodiscard]] const report* at(int rank) const {
    return by_rank_[static_cast<std::size_t>(rank)];
  }

  /// The ranks that have reached this collective, or all for 0.
  void hold_up_from(std::uint64_t number) { held_up_from_ = std::min(held_up_from_, number); }

  [[nodiscard]] std::string silence() const {
    const bool is_collective_stuck =
        std::any_of(answered_.begin(), answered_.end(), [&](const report* told) {
          return (told->is_giving_up() || !told->stuck_in.empty()) && furthest_ != 0 &&
                 told->reached() == furthest_ && !is_point_to_point(told->calls.front().what.kind);
        });
    const std::string what = is_collective_stuck ? concat("did not reach call ", furthest_,
                                                          " or died in it (no answer: ")
                                                 : "did not answer (";
    return concat(what, "exited, killed or stopped) on ", name_);
  }

  void find_lag(const report& told) {
    if (told.reached() < furthest_) {
      std::string missed = concat("call ", told.reached() + 1);
      for (const report* other : answered_) {
        const past_call* made = other->reached() > told.reached()
                                    ? other->collective_numbered(told.reached() + 1)
                                    : nullptr;
        if (made == nullptr) continue;
        missed = describe(*made);
        break;
      }
      add_delay(told, concat("did not reach ", missed, " on ", name_));
      hold_up_from(told.reached() + 1);
      if (told.has_left()) deserted_from_ = std::min(deserted_from_, told.reached() + 1);
    } else if (told.is_batch_open) {
      add_delay(told, concat("has not ended the grouped() that holds its calls on ", name_));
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
    const std::uint64_t missed = peer->total_with(told.rank, !own.is_send).count() + 1;
    if (own.count() < missed) return;
    witnesses_.insert({told.rank, peer->rank});
    in_transfer_.insert(told.rank);
    if (peer->has_left()) deserted_.insert(told.rank);
    if (peer->reached() < told.reached()) return;  // it has missed a collective first
    const past_call* made = told.series_of(own).at(missed);
    add_delay(*peer, concat("did not make the ", own.is_send ? "recv" : "send", " for ",
                            own.is_send ? "send " : "recv ", missed, " of ",
                            name_globally(std::array{told.rank}, global_ranks_), " on ", name_,
                            made != nullptr ? ", which is " + describe(*made) : ""));
  }

  std::string key_;
  std::string name_;
  std::vector<int> global_ranks_;
  std::vector<const report*> by_rank_;  // null where there is no report
  std::vector<const report*> answered_;
  std::uint64_t furthest_ = 0;
  group_comparison calls_;
  std::vector<delay> delays_;
  std::uint64_t held_up_from_ = nowhere;
  std::set<int> in_transfer_;              // ranks with a transfer whose other end is missing
  std::uint64_t deserted_from_ = nowhere;  // the same two, where the other rank has left
  std::set<int> deserted_;
  std::set<int> witnesses_;
};

}  // namespace SPANCL_NAMESPACE::detail
