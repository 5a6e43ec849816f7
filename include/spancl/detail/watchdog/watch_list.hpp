#pragma once

#include <spancl/detail/watchdog/report.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The communicators that one process has in a job, and how long each has stood still. Any thread
/// may call. It only reads their counters, so it needs nothing of CUDA, MPI or the store.
class watch_list {
 public:
  using milliseconds = std::chrono::milliseconds;

  void add(communicator_state& state, std::string key) {
    const std::lock_guard lock(mutex_);
    entries_[&state].key = std::move(key);
  }

  /// Its last report is kept for a while, to tell a rank that left from one that has died.
  void remove(communicator_state& state) {
    const std::lock_guard lock(mutex_);
    const auto node = entries_.extract(&state);
    closed_.push_back(report_of(state, node.mapped(), calls_kept_after_close));
    as_closed(closed_.back());
    if (closed_.size() > most_closed) closed_.erase(closed_.begin());
  }

  void note_comparing(communicator_state& state, const std::optional<past_call>& next) {
    const std::lock_guard lock(mutex_);
    entry& own = entries_[&state];
    own.comparing = next;
    own.comparing_after = state.history.recorded();
    own.restart();
  }

  void note_giving_up(communicator_state& state, watch_link::reason why) {
    const std::lock_guard lock(mutex_);
    entry& own = entries_[&state];
    if (notice_progress(state, own)) own.restart();
    if (why == watch_link::reason::mismatch) own.finding.clear();
    own.giving_up = why;
    own.has_given_up = own.has_given_up || why == watch_link::reason::timeout;
    own.has_had_error = own.has_had_error || why == watch_link::reason::error;
  }

  /// The program knows that these global ranks are gone, so their silence is no news.
  void note_loss(const std::vector<int>& lost) {
    const std::lock_guard lock(mutex_);
    for (auto& [state, own] : entries_) {
      const std::vector<int>& members = state->global_ranks;
      if (std::find_first_of(members.begin(), members.end(), lost.begin(), lost.end()) !=
          members.end())
        own.given_up_after = state->history.recorded();
    }
  }

  /// A call that a departed process never made need not be given the whole timeout.
  void note_departure(const process_status& last) {
    const std::lock_guard lock(mutex_);
    departed_ = last;
  }

  [[nodiscard]] std::optional<process_status> departed() const {
    const std::lock_guard lock(mutex_);
    return departed_;
  }

  void advance(milliseconds elapsed) {
    const std::lock_guard lock(mutex_);
    // A wait with a longer limit of its own allows the whole process that long.
    const bool is_allowed = std::any_of(entries_.begin(), entries_.end(), [](const auto& one) {
      return one.first->timeout() > one.first->settings.timeout;
    });
    for (auto& [state, own] : entries_) {
      own.still += elapsed;
      own.unfinished_for += elapsed;
      if (notice_progress(*state, own)) own.restart();
      if (is_allowed) own.allowed = std::max(own.still, own.unfinished_for);
    }
  }

  /// True if the other ranks should be asked about some communicator now.
  [[nodiscard]] bool is_due() const {
    const std::lock_guard lock(mutex_);
    return std::any_of(entries_.begin(), entries_.end(), [&](const auto& one) {
      const auto& [state, own] = one;
      const bool is_known = own.is_agreed && !is_stuck(*state);
      return is_overdue(*state, own) && waited(*state, own) >= own.next_look && !is_known &&
             !state->failed() && (may_be_waiting(*state, own) || own.has_been_late);
    });
  }

  /// The communicators whose keys are in `whole` give their whole history.
  [[nodiscard]] process_status status(const std::vector<std::string>& whole = {}) {
    const std::lock_guard lock(mutex_);
    process_status all = closed_;
    for (auto& [state, own] : entries_) {
      if (notice_progress(*state, own)) own.restart();
      all.push_back(report_of(*state, own, has(whole, own.key) ? call_history::capacity : 1));
      own.is_in_inquiry = true;
    }
    return all;
  }

  [[nodiscard]] process_status last_status(bool is_exiting) const {
    const std::lock_guard lock(mutex_);
    process_status all = closed_;
    for (const auto& [state, own] : entries_) {
      as_closed(all.emplace_back(report_of(*state, own, calls_kept_after_close)));
      all.back().is_exiting = is_exiting;
    }
    return all;
  }

  /// Takes in what was found from the last `status`.
  void apply(const finding& found) {
    const std::lock_guard lock(mutex_);
    for (auto& [state, own] : entries_) {
      if (has(found.mismatched, own.key)) state->interrupt(found.text, true);
      if (!std::exchange(own.is_in_inquiry, false)) continue;
      const milliseconds timeout = state->settings.timeout;
      own.is_agreed = !has(found.explained, own.key) && !has(found.uneven, own.key);
      if (own.is_agreed) own.has_been_late = own.is_reported = false;
      own.next_look = waited(*state, own) + (timeout / 4);
      if (!has(found.explained, own.key)) continue;
      own.finding = found.text;
      own.found_at = deadline::clock::now();
      if (!found.is_hang) continue;
      own.is_reported = own.has_been_late = true;
      const bool looks_again = !found.is_certain && state->settings.on_hang == on_hang::terminate;
      own.next_look = looks_again ? own.next_look + (timeout / 4 * 3) : milliseconds::max();
    }
  }

  /// True if some rank here is giving up, and nothing was found about it within the last `age`.
  [[nodiscard]] bool has_unexplained_failure(milliseconds age) const {
    const std::lock_guard lock(mutex_);
    return std::any_of(entries_.begin(), entries_.end(), [&](const auto& one) {
      const entry& own = one.second;
      return own.giving_up != watch_link::reason::none &&
             (own.finding.empty() || deadline::clock::now() - own.found_at > age);
    });
  }

  /// What was found about a communicator since it last moved.
  [[nodiscard]] std::string finding_about(communicator_state& state) {
    const std::lock_guard lock(mutex_);
    return entries_[&state].finding;
  }

 private:
  static constexpr std::size_t most_closed = 64;
  static constexpr std::size_t calls_kept_after_close = 16;
  static constexpr milliseconds limit_after_departure{1000};

  struct entry {
    std::string key;
    std::uint64_t recorded = 0;
    std::uint64_t unfinished = 0;
    milliseconds still{};
    milliseconds unfinished_for{};
    milliseconds allowed{};    // the part of those that does not count
    milliseconds next_look{};  // how long it must have waited before it asks again
    std::optional<past_call> comparing;
    std::uint64_t comparing_after = 0;            // how many calls had been recorded
    std::optional<std::uint64_t> given_up_after;  // the same, when it lost a rank
    std::string finding;
    deadline::clock::time_point found_at;
    watch_link::reason giving_up = watch_link::reason::none;
    bool has_given_up = false;
    bool has_had_error = false;
    bool is_in_inquiry = false;
    bool is_agreed = false;
    bool is_reported = false;
    bool has_been_late = false;  // others may still wait for it, and have stopped asking

    void restart() {
      still = {};
      if (unfinished != 0 && unfinished_for.count() != 0)
        return;  // more calls do not end that wait
      allowed = next_look = {};
      finding.clear();
      is_in_inquiry = is_agreed = is_reported = false;
    }
  };

  static bool has(const std::vector<std::string>& keys, const std::string& key) {
    return std::find(keys.begin(), keys.end(), key) != keys.end();
  }

  static bool notice_progress(const communicator_state& state, entry& own) {
    const std::uint64_t recorded = state.history.recorded();
    const std::uint64_t unfinished = state.unfinished;
    const bool has_finished_one = std::exchange(own.unfinished, unfinished) != unfinished;
    if (has_finished_one || unfinished == 0) own.unfinished_for = {};
    return std::exchange(own.recorded, recorded) != recorded || has_finished_one;
  }

  static bool is_comparing(const communicator_state& state, const entry& own) {
    if (!own.comparing) return false;
    return is_point_to_point(own.comparing->what.kind())
               ? own.comparing_after == state.history.recorded()
               : own.comparing->number > state.history.collectives();
  }

  /// With the one that waits in checked mode.
  static transfer_total transfers_of(const communicator_state& state, const entry& own, int peer,
                                     bool is_send) {
    const transfer_count& made = state.history.transfers_with(peer, is_send);
    transfer_total total{peer, is_send, made.count, made.checksum};
    if (is_comparing(state, own) && own.comparing->what.root() == peer &&
        is_any(own.comparing->what.kind(), is_send ? collective::send : collective::recv)) {
      ++total.count;
      total.checksum =
          next_checksum(total.checksum, transfer_term(own.comparing->what, own.comparing->count));
    }
    return total;
  }

  static bool is_stuck(const communicator_state& state) {
    return state.doing == activity::launching || state.unfinished != 0;
  }

  static bool may_be_waiting(const communicator_state& state, const entry& own) {
    if (own.giving_up != watch_link::reason::none) return true;
    if (state.failed() || (state.is_batch_open && state.doing == activity::none)) return false;
    if (state.doing != activity::none || state.unfinished != 0 || is_comparing(state, own))
      return true;
    const std::uint64_t recorded = state.history.recorded();
    return own.given_up_after != recorded &&
           (state.confirmed != recorded || state.has_several_streams);
  }

  static milliseconds waited(const communicator_state& state, const entry& own) {
    return state.unfinished != 0 ? std::max(own.still, own.unfinished_for) : own.still;
  }

  [[nodiscard]] bool is_overdue(const communicator_state& state, const entry& own) const {
    if (state.settings.watch == watch::off) return false;
    const milliseconds time = waited(state, own) - own.allowed;
    return time >= state.settings.timeout ||
           (time >= limit_after_departure && waits_for_departed(state, own));
  }

  [[nodiscard]] bool waits_for_departed(const communicator_state& state, const entry& own) const {
    if (!departed_) return false;
    return std::any_of(departed_->begin(), departed_->end(), [&](const report& last) {
      const auto is_ahead = [&](bool is_send) {
        return transfers_of(state, own, last.rank, is_send).count >
               last.total_with(state.rank, !is_send).count;
      };
      const std::uint64_t reached =
          is_comparing(state, own) ? own.comparing->number : state.history.collectives();
      return last.key == own.key && !last.is_exiting &&
             (reached > last.reached() || is_ahead(true) || is_ahead(false));
    });
  }

  [[nodiscard]] report report_of(const communicator_state& state, const entry& own,
                                 std::size_t calls) const {
    report told;
    told.key = own.key;
    told.name = state.settings.name;
    told.rank = state.rank;
    told.members = to_runs(state.global_ranks);
    told.calls = state.history.last(calls);
    if (is_comparing(state, own)) told.calls.insert(told.calls.begin(), *own.comparing);
    for (int peer = 0; peer < state.size; ++peer) {
      for (const bool is_send : {true, false}) {
        const transfer_total total = transfers_of(state, own, peer, is_send);
        if (total.count != 0) told.transfers.push_back(total);
      }
    }
    told.still_ms = waited(state, own).count();
    told.limit_ms = state.timeout().count();
    told.may_be_waiting = may_be_waiting(state, own);
    told.is_overdue = is_overdue(state, own);
    if (told.may_be_waiting && is_stuck(state)) {
      const std::uint64_t oldest = state.unfinished;
      const auto since =
          state.history.last(oldest != 0 ? state.history.recorded() - oldest + 1 : 1);
      if (!since.empty()) told.stuck_in = describe(since.back());
    }
    told.giving_up = own.giving_up;
    told.is_batch_open = state.is_batch_open && state.has_work_in_batch &&
                         state.doing == activity::none && own.giving_up == watch_link::reason::none;
    told.has_given_up = own.has_given_up;
    told.has_had_error = own.has_had_error;
    if (state.failed()) {
      const bool is_whole = own.giving_up == watch_link::reason::mismatch;
      told.failure = state.failure.substr(
          0, is_whole ? std::string::npos : std::min<std::size_t>(state.failure.find('\n'), 300));
    }
    told.is_reported = own.is_reported;
    return told;
  }

  static void as_closed(report& told) {
    told.is_closed = true;
    told.may_be_waiting = told.is_overdue = told.is_batch_open = false;
    told.giving_up = watch_link::reason::none;
    told.stuck_in.clear();
  }

  mutable std::mutex mutex_;
  std::map<communicator_state*, entry> entries_;
  process_status closed_;
  std::optional<process_status> departed_;
};

}  // namespace SPANCL_NAMESPACE::detail
