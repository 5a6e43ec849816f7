#pragma once

// What the ranks tell each other in an inquiry.

#include <spancl/detail/state/communicator_state.hpp>

#include <cstdint>
#include <list>
#include <map>
#include <string>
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

/// One end of all the transfers from one rank to another.
struct transfer_total {
  int peer = 0;
  bool is_send = false;
  std::uint64_t count = 0;
  std::uint64_t checksum = 0;

  static void fields(auto& self, auto visit) {
    visit(self.peer, self.is_send, self.count, self.checksum);
  }
};

/// How far one rank has got on one communicator.
struct report {
  std::string key;  // equal on all ranks of the communicator
  std::string name;
  int rank = 0;
  std::vector<rank_run> members;

  std::vector<past_call> calls;  // the last ones, newest first
  std::vector<transfer_total> transfers;

  std::int64_t still_ms = 0;  // since it last made or finished a call
  std::int64_t limit_ms = 0;
  bool may_be_waiting = false;  // it has calls that are not known to have finished
  bool is_overdue = false;
  std::string stuck_in;  // the call that it is known not to have finished, if there is one
  watch_link::reason giving_up = watch_link::reason::none;

  bool is_batch_open = false;
  bool is_closed = false;
  bool is_exiting = false;     // in good order, so a static destructor may still make calls
  bool has_given_up = false;   // its failure followed from another rank's
  bool has_had_error = false;  // from NCCL, CUDA or MPI
  std::string failure;

  bool is_reported = false;  // a finding has been printed since it last moved

  [[nodiscard]] bool is_giving_up() const { return giving_up != watch_link::reason::none; }
  [[nodiscard]] bool is_due() const { return is_overdue || is_giving_up(); }

  /// A wait that began much later than the first overdue one is no part of that hang.
  [[nodiscard]] bool is_part_of_hang(std::int64_t shortest_limit_ms) const {
    return is_due() || still_ms >= shortest_limit_ms / 2;
  }

  /// The number of its last collective, and the checksum up to there.
  [[nodiscard]] std::uint64_t reached() const { return calls.empty() ? 0 : calls.front().number; }
  [[nodiscard]] std::uint64_t checksum() const {
    return calls.empty() ? 0 : calls.front().checksum;
  }

  [[nodiscard]] const past_call* collective_numbered(std::uint64_t number) const {
    for (const past_call& past : calls) {
      if (past.number == number && !is_point_to_point(past.what.kind)) return &past;
    }
    return nullptr;
  }

  [[nodiscard]] transfer_total total_with(int peer, bool is_send) const {
    for (const transfer_total& total : transfers) {
      if (total.peer == peer && total.is_send == is_send) return total;
    }
    return {peer, is_send};
  }

  /// The transfers of `total` that are still kept, by their number from 1.
  [[nodiscard]] std::map<std::uint64_t, const past_call*> kept_of(
      const transfer_total& total) const {
    std::map<std::uint64_t, const past_call*> kept;
    const operation kind = total.is_send ? operation::send : operation::recv;
    for (const past_call& past : calls) {
      if (kept.size() == total.count) break;
      if (past.what.kind == kind && past.what.peer == total.peer && !past.is_captured)
        kept.emplace(total.count - kept.size(), &past);
    }
    return kept;
  }

  static void fields(auto& self, auto visit) {
    visit(self.key, self.name, self.rank, self.members, self.calls, self.transfers, self.still_ms,
          self.limit_ms, self.may_be_waiting, self.is_overdue, self.stuck_in, self.giving_up,
          self.is_batch_open, self.is_closed, self.is_exiting, self.has_given_up,
          self.has_had_error, self.failure, self.is_reported);
  }
};

/// What one process says of all its communicators in a job, the ones that it closed lately too.
using process_status = std::list<report>;

/// What the leader of an inquiry concluded.
struct finding {
  std::string text;                     // empty unless some rank is stuck or is giving up
  std::vector<std::string> explained;   // the keys of the communicators that it is about
  std::vector<std::string> uneven;      // those whose ranks differ, but not for long enough
  std::vector<std::string> mismatched;  // those with a transfer that checked mode has refused
  bool is_hang = false;                 // and not only the account of an error
  bool is_new = false;                  // it has not been printed before
  bool is_certain = false;  // it rests on more than a rank's silence, which may be a pause
  int leader = 0;           // a global rank

  static void fields(auto& self, auto visit) {
    visit(self.text, self.explained, self.uneven, self.mismatched, self.is_hang, self.is_new,
          self.is_certain, self.leader);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
