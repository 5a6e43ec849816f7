#pragma once

#include <spancl/detail/state/communicator_state.hpp>
#include <spancl/detail/watchdog/report.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// How long one communicator has stood still on this rank, and what was found about it. No other
/// part of the watchdog reads its counters. Its `process_monitor` holds a lock around each use.
class rank_monitor {
 public:
  using milliseconds = std::chrono::milliseconds;
  using reason = watch_link::reason;

  rank_monitor(communicator_state& state, std::string key) : state_(state), key_(std::move(key)) {}

  void note_comparing(const std::optional<past_call>& next) {
    comparing_ = next;
    comparing_after_ = state_.history.recorded();
    restart();
  }

  void note_giving_up(reason why) {
    notice_progress();
    if (why >= reason::mismatch) finding_.clear();
    giving_up_ = why;
    has_given_up_ = has_given_up_ || why == reason::timeout;
    has_had_error_ = has_had_error_ || why == reason::error;
  }

  /// The program knows that these global ranks are gone, so their silence is no news.
  void note_loss(const std::vector<int>& lost) {
    const std::vector<int>& members = state_.global_ranks;
    if (std::find_first_of(members.begin(), members.end(), lost.begin(), lost.end()) !=
        members.end())
      given_up_after_ = state_.history.recorded();
  }

  [[nodiscard]] bool is_in_long_wait() const { return state_.timeout() > state_.usual_timeout(); }

  /// Says whether it has made a call meanwhile.
  bool advance(milliseconds elapsed) {
    still_ += elapsed;
    unfinished_for_ += elapsed;
    notice_progress();
    in_wait_for_ =
        state_.progress.doing() == activity::waiting ? in_wait_for_ + elapsed : milliseconds();
    if (std::min(in_wait_for_, still_) >= limit_after_departure) end_wait_for_failed_rank();
    // The next comparison tells the other ranks.
    if (state_.failed() && !std::exchange(has_failed_, true)) is_compared_ = false;
    return std::exchange(recorded_by_tick_, recorded_) != recorded_;
  }

  /// None of the time so far counts.
  void allow() { allowed_ = std::max(still_, unfinished_for_); }

  [[nodiscard]] std::thread::id caller() const { return state_.progress.last_caller(); }
  [[nodiscard]] bool is_between_calls() const { return state_.progress.doing() == activity::none; }

  /// True if the other ranks should be asked now. `departed` is a process that has left the job.
  [[nodiscard]] bool is_due(const process_status& departed) const {
    const bool is_known = is_agreed_ && !is_stuck();
    return is_overdue(departed) && waited() >= next_look_ && !is_known && !state_.failed() &&
           (may_be_waiting() || has_been_late_);
  }

  /// False from when it moves until it has been compared at rest, when the checksums of ranks that
  /// are apart can be made up for with their histories.
  [[nodiscard]] bool is_compared() const { return is_compared_; }

  /// True if a finding has failed it, and its thread has not had the exception.
  [[nodiscard]] bool owes_mismatch() const {
    return must_throw_ && state_.health.pending_interruption() == interruption::mismatch;
  }

  /// True if it is giving up, and nothing was found about it within the last `age`.
  [[nodiscard]] bool needs_explanation(milliseconds age) const {
    return giving_up_ != reason::none &&
           (finding_.empty() || deadline::clock::now() - found_at_ > age);
  }

  /// What was found about it since it last moved.
  [[nodiscard]] const std::string& explanation() const { return finding_; }

  /// Its part in an inquiry, with its whole history if its key is among `whole`.
  [[nodiscard]] report answer(const std::vector<std::string>& whole,
                              const process_status& departed) {
    notice_progress();
    is_in_inquiry_ = true;
    report told = progress(is_among(whole, key_) ? call_history::capacity : 1);
    if (still_ >= time_to_rest && !told.is_tentative)
      told.has_come_to_rest = !std::exchange(is_compared_, true);
    has_waited_long_ = told.has_waited_long();
    told.may_be_waiting = may_be_waiting();
    told.is_overdue = is_overdue(departed);
    if (told.may_be_waiting && is_stuck()) {
      const std::uint64_t oldest = state_.progress.unfinished();
      const auto since =
          state_.history.last(oldest != 0 ? state_.history.recorded() - oldest + 1 : 1);
      if (!since.empty()) told.stuck_in = describe(since.back());
      told.is_held_up = !since.empty() && oldest != 0 && !state_.progress.has_started();
    }
    told.giving_up = giving_up_;
    told.is_batch_open = state_.in_batch.is_open() && state_.in_batch.has_work() &&
                         state_.progress.doing() == activity::none && giving_up_ == reason::none;
    return told;
  }

  /// What stands for it once it is closed.
  [[nodiscard]] report last_report(std::size_t calls) const {
    report told = progress(calls);
    told.is_closed = told.has_come_to_rest = true;
    return told;
  }

  /// Takes in what was found from the last `answer`.
  void apply(const finding& found) {
    if (is_among(found.disagreed, key_)) {
      must_throw_ = !found.is_being_thrown;
      state_.health.fail(found.text, interruption::mismatch);
    }
    // A rank that is giving up has its own exception.
    if (is_among(found.failing, key_) && giving_up_ == reason::none)
      state_.health.fail(found.text, found.failing_as);
    for (const report& told : found.failed) {
      if (told.key == key_) failed_rank_.emplace(told);
    }
    const bool is_explained = is_among(found.explained, key_);
    // An inquiry early in a wait says nothing of how that wait will end.
    if (!std::exchange(is_in_inquiry_, false) || !(has_waited_long_ || is_explained)) return;
    const milliseconds timeout = state_.usual_timeout();
    is_agreed_ = !is_explained && !is_among(found.uneven, key_);
    if (is_agreed_) has_been_late_ = is_reported_ = false;
    next_look_ = waited() + (timeout / 4);
    if (!is_explained) return;
    finding_ = found.text;
    found_at_ = deadline::clock::now();
    if (!found.is_hang) return;
    is_reported_ = has_been_late_ = true;
    const bool looks_again = !found.is_certain && state_.settings.on_hang == on_hang::terminate;
    next_look_ = looks_again ? next_look_ + (timeout / 4 * 3) : milliseconds::max();
  }

 private:
  static constexpr milliseconds time_to_rest{1000};
  static constexpr milliseconds limit_after_departure{1000};

  void restart() {
    still_ = {};
    is_compared_ = false;
    if (unfinished_ != 0 && unfinished_for_.count() != 0)
      return;  // more calls do not end that wait
    allowed_ = next_look_ = {};
    finding_.clear();
    is_in_inquiry_ = is_agreed_ = is_reported_ = false;
  }

  void notice_progress() {
    const std::uint64_t recorded = state_.history.recorded();
    const std::uint64_t unfinished = state_.progress.unfinished();
    const bool has_finished_one = std::exchange(unfinished_, unfinished) != unfinished;
    if (has_finished_one || unfinished == 0) unfinished_for_ = {};
    if (std::exchange(recorded_, recorded) != recorded || has_finished_one) restart();
  }

  /// The call that waits in checked mode, or null.
  [[nodiscard]] const past_call* comparing() const {
    if (!comparing_) return nullptr;
    const bool is_waiting = is_point_to_point(comparing_->what.kind)
                                ? comparing_after_ == state_.history.recorded()
                                : comparing_->number > state_.history.collectives();
    return is_waiting ? &*comparing_ : nullptr;
  }

  [[nodiscard]] bool is_stuck() const {
    return state_.progress.doing() == activity::launching || state_.progress.unfinished() != 0;
  }

  [[nodiscard]] bool may_be_waiting() const {
    if (giving_up_ != reason::none) return true;
    if (state_.failed() || (state_.in_batch.is_open() && state_.progress.doing() == activity::none))
      return false;
    if (state_.progress.doing() != activity::none || state_.progress.unfinished() != 0 ||
        comparing() != nullptr)
      return true;
    const std::uint64_t recorded = state_.history.recorded();
    return given_up_after_ != recorded &&
           (state_.progress.confirmed() != recorded || state_.progress.has_several_streams());
  }

  [[nodiscard]] milliseconds waited() const {
    return state_.progress.unfinished() != 0 ? std::max(still_, unfinished_for_) : still_;
  }

  /// A call that a departed process never made need not be given the whole timeout.
  [[nodiscard]] bool is_overdue(const process_status& departed) const {
    if (state_.settings.watch == watch::off) return false;
    const milliseconds time = waited() - allowed_;
    if (time >= state_.usual_timeout()) return true;
    if (time < limit_after_departure || departed.empty()) return false;
    const report own = progress(1);
    return std::any_of(departed.begin(), departed.end(),
                       [&](const report& last) { return waits_for(own, last); });
  }

  [[nodiscard]] static bool waits_for(const report& own, const report& last) {
    return last.key == own.key && !last.is_exiting && own.is_ahead_of(last);
  }

  /// A rank may abort once it has done its part, and so that fails only a call that it has missed,
  /// or one that cannot have finished there either.
  void end_wait_for_failed_rank() {
    if (!failed_rank_ || giving_up_ != reason::none) return;
    const report& other = *failed_rank_;
    const bool is_in_blocking_form = is_blocking_form(state_.history.last_kind()) &&
                                     state_.progress.confirmed() != state_.history.recorded();
    if (other.was_aborted && !waits_for(progress(1), other) && !is_in_blocking_form) return;
    const int global = state_.global_ranks[static_cast<std::size_t>(other.rank)];
    state_.health.fail(concat("global rank ", global, " had failed (", other.failure, ")"),
                       other.has_had_error ? interruption::abort : interruption::desertion);
  }

  /// All of a report but what the rank is waiting for.
  [[nodiscard]] report progress(std::size_t calls) const {
    report told = report::of(state_, calls, comparing());
    told.key = key_;
    // Checked mode compares a batch at its end, and fails it before `has_work` is false.
    if (state_.settings.checked && state_.in_batch.has_work()) told.is_tentative = true;
    told.still_ms = waited().count();
    told.limit_ms = state_.timeout().count();
    told.has_given_up = has_given_up_;
    told.has_had_error = has_had_error_;
    if (state_.failed()) {
      told.was_aborted = state_.health.was_aborted();
      const std::size_t first_line = std::min<std::size_t>(state_.health.cause().find('\n'), 300);
      told.failure.assign(state_.health.cause(), 0,
                          giving_up_ >= reason::mismatch ? std::string::npos : first_line);
    }
    told.is_reported = is_reported_;
    return told;
  }

  communicator_state& state_;
  const std::string key_;
  std::uint64_t recorded_ = 0;  // the state's counters, when they were last read
  std::uint64_t recorded_by_tick_ = 0;
  std::uint64_t unfinished_ = 0;
  milliseconds still_{};
  milliseconds unfinished_for_{};
  milliseconds in_wait_for_{};  // one of the library's
  milliseconds allowed_{};      // the part of those that does not count
  milliseconds next_look_{};    // how long it must have waited before it asks again
  std::optional<past_call> comparing_;
  std::uint64_t comparing_after_ = 0;            // how many calls had been recorded
  std::optional<std::uint64_t> given_up_after_;  // the same, when it lost a rank
  std::optional<report> failed_rank_;
  std::string finding_;
  deadline::clock::time_point found_at_;
  reason giving_up_ = reason::none;
  bool has_failed_ = false;
  bool has_given_up_ = false;
  bool has_had_error_ = false;
  bool is_compared_ = true;
  bool must_throw_ = false;
  bool is_in_inquiry_ = false;
  bool has_waited_long_ = false;  // by that inquiry
  bool is_agreed_ = false;
  bool is_reported_ = false;
  bool has_been_late_ = false;  // others may still wait for it, and have stopped asking
};

}  // namespace SPANCL_NAMESPACE::detail
