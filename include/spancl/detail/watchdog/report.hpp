#pragma once

// What the ranks tell each other in an inquiry.

#include <spancl/detail/compare/series.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Ranks as arithmetic runs, which keeps a mesh's groups short however large they are.
struct rank_run {
  int first = 0;
  int step = 0;
  int count = 0;

  static void fields(auto& self, auto visit) { visit(self.first, self.step, self.count); }
};

inline std::vector<rank_run> to_runs(const std::vector<int>& ranks) {
  std::vector<rank_run> runs;
  for (const int rank : ranks) {
    if (!runs.empty() && runs.back().count == 1) runs.back().step = rank - runs.back().first;
    if (runs.empty() || rank != runs.back().first + (runs.back().step * runs.back().count)) {
      runs.push_back({rank, 0, 0});
    }
    ++runs.back().count;
  }
  return runs;
}

inline std::vector<int> from_runs(const std::vector<rank_run>& runs) {
  std::vector<int> ranks;
  for (const rank_run& run : runs) {
    for (int index = 0; index < run.count; ++index) ranks.push_back(run.first + (index * run.step));
  }
  return ranks;
}

inline bool is_among(const std::vector<std::string>& keys, const std::string& key) {
  return std::count(keys.begin(), keys.end(), key) != 0;
}

/// One end of all the transfers from one rank to another.
struct transfer_total {
  int peer = 0;
  bool is_send = false;
  series_trails marks = {};

  [[nodiscard]] std::uint64_t count() const { return end_of(marks.calls).count; }

  static void fields(auto& self, auto visit) { visit(self.peer, self.is_send, self.marks); }
};

/// How far one rank has got on one communicator.
struct report {
  std::string key;   // equal on all ranks of the communicator
  std::string name;  // as messages give it
  int rank = 0;
  std::vector<rank_run> members;

  std::vector<past_call> calls;  // the last ones, newest first
  series_trails collectives;
  trail balances;
  std::vector<transfer_total> transfers;  // by peer, with the receives first
  bool is_tentative = false;      // it has calls that may yet be discarded, or refused on all ranks
  bool has_come_to_rest = false;  // and has not been compared since

  std::int64_t still_ms = 0;  // since it last made or finished a call
  std::int64_t limit_ms = 0;
  bool may_be_waiting = false;  // it has calls that are not known to have finished
  bool is_overdue = false;
  std::string stuck_in;     // the call that it is known not to have finished, if there is one
  bool is_held_up = false;  // that call has not started, since its stream has other work
  watch_link::reason giving_up = watch_link::reason::none;

  bool is_batch_open = false;
  bool is_closed = false;
  bool is_complete = false;   // closed in good order, so it has made all the calls that it meant to
  bool is_exiting = false;    // in good order, so a static destructor may still make calls
  bool has_given_up = false;  // its failure followed from another rank's
  bool has_had_error = false;  // from NCCL, CUDA or MPI
  bool was_aborted = false;
  std::string failure;

  bool is_reported = false;  // a finding has been printed since it last moved

  [[nodiscard]] bool is_giving_up() const { return giving_up != watch_link::reason::none; }
  [[nodiscard]] bool is_due() const { return is_overdue || is_giving_up(); }

  [[nodiscard]] bool has_left() const { return is_closed && !is_exiting; }
  [[nodiscard]] bool has_waited_long() const { return still_ms >= limit_ms / 2; }

  /// A wait that began much later than the first overdue one is no part of that hang.
  [[nodiscard]] bool is_part_of_hang(std::int64_t shortest_limit_ms) const {
    return is_due() || still_ms >= shortest_limit_ms / 2;
  }

  /// The number of its last collective.
  [[nodiscard]] std::uint64_t reached() const { return calls.empty() ? 0 : calls.front().number; }

  [[nodiscard]] const past_call* collective_numbered(std::uint64_t number) const {
    for (const past_call& past : calls) {
      if (past.number == number && !is_point_to_point(past.what.kind)) return &past;
    }
    return nullptr;
  }

  /// Null if there has been no such transfer.
  [[nodiscard]] const transfer_total* total_with(int peer, bool is_send) const {
    const auto found =
        std::partition_point(transfers.begin(), transfers.end(), [&](const auto& one) {
          return std::pair(one.peer, one.is_send) < std::pair(peer, is_send);
        });
    return found != transfers.end() && found->peer == peer && found->is_send == is_send ? &*found
                                                                                        : nullptr;
  }

  [[nodiscard]] std::uint64_t transfers_with(int peer, bool is_send) const {
    const transfer_total* total = total_with(peer, is_send);
    return total != nullptr ? total->count() : 0;
  }

  /// True if it has made a call that needs one which `other` has not made.
  [[nodiscard]] bool is_ahead_of(const report& other) const {
    return reached() > other.reached() ||
           transfers_with(other.rank, true) > other.transfers_with(rank, false) ||
           transfers_with(other.rank, false) > other.transfers_with(rank, true);
  }

  [[nodiscard]] call_series series_of_collectives() const {
    call_series::kept_calls kept;
    for (const past_call& past : calls) {
      if (!is_point_to_point(past.what.kind)) kept.emplace(past.number, &past);
    }
    return {collectives, std::move(kept)};
  }

  [[nodiscard]] call_series series_of(const transfer_total& total) const {
    call_series::kept_calls kept;
    for (const past_call& past : calls) {
      if (past.what.is_transfer_with(total.peer, total.is_send) && past.place_in_pair != 0)
        kept.emplace(past.place_in_pair, &past);
    }
    return {total.marks, std::move(kept)};
  }

  /// A copy with at most `most` of its calls.
  [[nodiscard]] report with_calls(std::size_t most) const {
    report copy = *this;
    copy.calls.resize(std::min(most, calls.size()));
    return copy;
  }

  /// Who the rank is, and what its history has, with at most `most` of its last calls.
  static report of(const communicator_state& state, std::size_t most,
                   const past_call* next = nullptr) {
    report told;
    told.name = quote(state.settings.name);
    told.rank = state.rank;
    told.members = to_runs(state.global_ranks);
    told.read(state.history, state.size, most, next);
    return told;
  }

  /// Fills in what `history` has, with at most `most` of its last calls. `next` is a call that
  /// waits in checked mode, and counts as made.
  void read(const call_history& history, int ranks, std::size_t most,
            const past_call* next = nullptr) {
    const auto trails_of = [next](const call_checksums& sums, bool has_next) {
      series_trails marks{sums.calls.milestones(), sums.views.milestones()};
      if (has_next)
        marks.calls.insert(marks.calls.begin(),
                           end_of(marks.calls).after(checksum_term(next->what)));
      return marks;
    };
    const std::uint64_t captures = history.captures_ended();
    collectives =
        trails_of(history.of_collectives(), next != nullptr && !is_point_to_point(next->what.kind));
    balances = history.balances().milestones();
    for (int peer = 0; peer < ranks; ++peer) {
      for (const bool is_send : {false, true}) {
        const call_checksums& made = history.transfers_with(peer, is_send);
        const bool has_next = next != nullptr && next->what.is_transfer_with(peer, is_send);
        if (made.calls.count() == 0 && !has_next) continue;
        transfers.push_back({peer, is_send, trails_of(made, has_next)});
        // A rank with many peers gives only the ends for most, to keep the store's load down.
        if (transfers.size() > 64) transfers.back().marks.calls.resize(1);
      }
    }
    calls = history.last(most);
    if (next != nullptr) calls.insert(calls.begin(), past_call(*next));
    is_tentative = next != nullptr || history.captures_begun() != captures;
  }

  static void fields(auto& self, auto visit) {
    visit(self.key, self.name, self.rank, self.members, self.calls, self.collectives, self.balances,
          self.transfers, self.is_tentative, self.has_come_to_rest, self.still_ms, self.limit_ms,
          self.may_be_waiting, self.is_overdue, self.stuck_in, self.is_held_up, self.giving_up,
          self.is_batch_open, self.is_closed, self.is_complete, self.is_exiting, self.has_given_up,
          self.has_had_error, self.was_aborted, self.failure, self.is_reported);
  }
};

/// What one process says of all its communicators in a job, and of those that it has closed and
/// others have not.
using process_status = std::list<report>;

/// Adds its members to the name of each group that shares it with another.
inline void tell_namesakes_apart(process_status& all) {
  std::map<std::string, std::set<std::string>> keys_by_name;
  for (const report& told : all) {
    if (!told.is_closed) keys_by_name[told.name].insert(told.key);
  }
  for (report& told : all) {
    if (keys_by_name[told.name].size() > 1)
      told.name += concat(" {", join(from_runs(told.members), 8), "}");
  }
}

/// What the leader of an inquiry concluded.
struct finding {
  std::string text;  // empty unless ranks disagree, or some rank is stuck or is giving up
  std::vector<std::string> explained;  // the keys of the communicators that it is about
  std::vector<std::string> uneven;     // those whose ranks differ, but not for long enough
  std::vector<std::string> failing;    // those that one rank's refusal, stop or leaving fails
  interruption failing_as = interruption::none;
  std::vector<std::string> disagreed;    // those whose ranks have now been found to disagree
  std::vector<std::string> half_closed;  // those that some ranks have closed, and others not
  process_status failed;  // for each communicator, a rank that has failed, if no other is late
  bool is_being_thrown = false;  // a rank of those that disagree is giving up, and so will say why
  bool has_no_taker = false;     // all ranks of one of them have closed it
  bool is_hang = false;          // and not only the account of an error
  bool is_new = false;           // it has not been printed before
  bool is_certain = false;       // it rests on more than a rank's silence, which may be a pause
  int leader = 0;                // a global rank

  /// True if `told` has failed in a way that fails its other ranks, which is then noted.
  bool note_spreading_failure(const report& told) {
    if (told.giving_up < watch_link::reason::mismatch) return false;
    failing.push_back(told.key);
    failing_as =
        told.giving_up == watch_link::reason::stop ? interruption::abort : interruption::mismatch;
    return true;
  }

  static void fields(auto& self, auto visit) {
    visit(self.text, self.explained, self.uneven, self.failing, self.failing_as, self.disagreed,
          self.half_closed, self.failed, self.is_being_thrown, self.has_no_taker, self.is_hang,
          self.is_new, self.is_certain, self.leader);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
