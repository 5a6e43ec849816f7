#pragma once

#include <spancl/detail/compare/text.hpp>
#include <spancl/detail/watchdog/report.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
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
      : key(any.key),
        name(any.name),
        global_ranks(from_runs(any.members)),
        by_rank(global_ranks.size()) {}

  /// `is_silent` tells of a global rank whether it was asked and did not answer.
  void compare(const std::function<bool(int)>& is_silent) {
    for (const report* told : by_rank) {
      if (told == nullptr) continue;
      answered.push_back(told);
      furthest = std::max(furthest, told->reached());
    }
    compare_collectives();
    for (int rank = 0; rank < static_cast<int>(by_rank.size()); ++rank) {
      if (const report* told = at(rank)) {
        find_lag(*told);
      } else if (is_silent(global_of(rank))) {
        delays.push_back({rank, silence(), nullptr});
        all_wait();
      }
    }
    for (const report* told : answered) {
      for (const transfer_total& own : told->transfers) compare_transfers(*told, own);
    }
  }

  [[nodiscard]] int global_of(int rank) const {
    return global_ranks[static_cast<std::size_t>(rank)];
  }

  std::string key;
  std::string name;
  std::vector<int> global_ranks;
  std::vector<const report*> by_rank;  // null where there is no report

  std::vector<const report*> answered;
  std::uint64_t furthest = 0;
  std::string disagreement;
  std::vector<delay> delays;
  std::set<const report*> waiters;  // those that a disagreement or a delay holds up
  std::set<int> witnesses;          // global ranks whose whole history would say more

 private:
  [[nodiscard]] const report* at(int rank) const { return by_rank[static_cast<std::size_t>(rank)]; }

  void waits(const report& told) {
    if (told.may_be_waiting) waiters.insert(&told);
  }

  /// Those that have got further than `reached`, or all.
  void all_wait(std::optional<std::uint64_t> reached = {}) {
    if (!counted_as_waiting_.insert(reached).second) return;
    for (const report* told : answered) {
      if (told->reached() > reached) waits(*told);
    }
  }

  void compare_collectives() {
    // For each call's number, the checksums up to it and up to the one before.
    std::map<std::uint64_t, std::pair<std::set<std::uint64_t>, std::set<std::uint64_t>>> checksums;
    std::set<std::pair<std::uint64_t, std::uint64_t>> ends;
    for (const report* told : answered) {
      if (ends.emplace(told->reached(), told->checksum()).second)
        witnesses.insert(global_of(told->rank));
      for (const past_call& past : told->calls) {
        auto& [through, before] = checksums[past.number];
        through.insert(past.checksum);
        if (!is_point_to_point(past.what.kind()))
          before.insert(past.checksum - checksum_term(past.what, past.count));
      }
    }
    for (const auto& [number, seen] : checksums) {
      if (seen.first.size() == 1) continue;
      std::vector<const past_call*> calls;
      calls.reserve(by_rank.size());
      for (const report* told : by_rank)
        calls.push_back(told != nullptr ? told->collective_numbered(number) : nullptr);
      const std::string who = seen.second.size() == 1 ? find_disagreement(calls, global_ranks) : "";
      disagreement = !who.empty() ? concat("the ranks disagree about call ", number, " on ",
                                           quote(name), ":", who)
                                  : too_old(number);
      all_wait();
      return;
    }
  }

  [[nodiscard]] std::string too_old(std::uint64_t number) const {
    return concat("the ranks disagree about one of calls 1 to ", number, " on ", quote(name),
                  ", which is no longer in their histories; checked mode would name it");
  }

  [[nodiscard]] std::string silence() const {
    const bool is_collective_stuck =
        std::any_of(answered.begin(), answered.end(), [&](const report* told) {
          return (told->giving_up != watch_link::reason::none || !told->stuck_in.empty()) &&
                 furthest != 0 && told->reached() == furthest &&
                 !is_point_to_point(told->calls.front().what.kind());
        });
    const std::string what =
        is_collective_stuck ? concat("did not reach call ", furthest, " or died in it (no answer: ")
                            : "did not answer (";
    return concat(what, "exited, killed or stopped) on ", quote(name));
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
      add_delay(told, concat("did not reach ", missed, " on ", quote(name)));
      all_wait(told.reached());
    } else if (told.is_batch_open) {
      add_delay(told, concat("has not ended the grouped() that holds its calls on ", quote(name)));
      all_wait();
    } else if (!told.failure.empty() && !told.has_given_up) {
      // Its history may hold calls that it never launched.
      add_delay(told, "");
      all_wait();
    }
  }

  void add_delay(const report& told, std::string text) {
    const auto add = [&](const std::string& more) {
      text += text.empty() ? more : ", and " + more;
    };
    if (!told.failure.empty()) add("had failed (" + told.failure + ")");
    if (told.is_closed) add("closed the communicator");
    if (!told.calls.empty()) text += "; its last call there was " + describe(told.calls.front());
    delays.push_back({told.rank, std::move(text), &told});
  }

  void compare_transfers(const report& told, const transfer_total& own) {
    const report* peer = at(own.peer);
    if (peer == nullptr || peer == &told) return;
    const transfer_total theirs = peer->total_with(told.rank, !own.is_send);
    if (own.count < theirs.count || (own.count == theirs.count && own.checksum == theirs.checksum))
      return;
    witnesses.insert({global_of(told.rank), global_of(peer->rank)});
    waits(told);
    const auto mine = told.kept_of(own);
    for (const auto& [number, other] : peer->kept_of(theirs)) {
      const auto made = mine.find(number);
      if (made == mine.end() || !disagreement.empty()) continue;
      disagreement = own.is_send ? find_unequal_ends(*made->second, *other, name, global_ranks)
                                 : find_unequal_ends(*other, *made->second, name, global_ranks);
    }
    const std::string from = name_globally(std::array{told.rank}, global_ranks);
    if (own.count == theirs.count) {
      if (!disagreement.empty()) return;
      disagreement = concat("a transfer on ", quote(name), " between ", from, " and ",
                            name_globally(std::array{peer->rank}, global_ranks),
                            " has ends that differ, and is no longer in their histories");
    } else if (peer->reached() >= told.reached()) {  // else it has missed a collective first
      const auto made = mine.find(theirs.count + 1);
      add_delay(*peer, concat("did not make the ", own.is_send ? "recv" : "send", " for ",
                              own.is_send ? "send " : "recv ", theirs.count + 1, " of ", from,
                              " on ", quote(name),
                              made != mine.end() ? ", which is " + describe(*made->second) : ""));
    }
  }

  std::set<std::optional<std::uint64_t>> counted_as_waiting_;
};

}  // namespace SPANCL_NAMESPACE::detail
