#pragma once

#include <spancl/core/detail/at_exit.hpp>
#include <spancl/core/detail/output.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/watchdog/rank_monitor.hpp>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The communicators that one process has in a job, and what the process does about a finding. Any
/// thread may call. It needs nothing of CUDA, MPI or the store.
class process_monitor {
 public:
  using milliseconds = std::chrono::milliseconds;

  /// Without a store it cannot ask the other processes.
  process_monitor(const options& settings, int processes, bool has_store = true)
      : answer_time_(std::clamp(settings.timeout / 4, milliseconds(1000), milliseconds(2000)) +
                     milliseconds(processes / 4)),
        interval_(std::max(milliseconds(5000), milliseconds(128) * processes)),
        calls_at_close_(
            std::max<std::size_t>(32768 / static_cast<std::size_t>(processes), fewest_calls)),
        watches_(settings.watch != watch::off),
        compares_(watches_ && has_store),
        terminates_(settings.on_hang == on_hang::terminate) {}

  /// How long a live process may take to answer.
  [[nodiscard]] milliseconds answer_time() const { return answer_time_; }

  /// How often a job that makes calls compares them. It grows with the job, as each time's load
  /// does.
  [[nodiscard]] milliseconds interval() const { return interval_; }

  [[nodiscard]] bool compares() const { return compares_; }

  void add(rank_monitor& one) {
    const std::lock_guard lock(mutex_);
    open_.push_back(&one);
  }

  /// Its last report is kept until all its ranks have closed it, and have been compared.
  void remove(rank_monitor& one, bool is_complete) {
    const std::lock_guard lock(mutex_);
    std::erase(open_, &one);
    owes_mismatch_ = owes_mismatch_ || one.owes_mismatch();
    closed_.push_back(one.last_report(compares_ ? calls_at_close_ : fewest_calls));
    closed_.back().is_complete = is_complete;
    if (!compares_ && closed_.size() > most_closed) closed_.pop_front();
  }

  /// True if the program has not had an exception for a mismatch that this process answers for.
  [[nodiscard]] bool owes_mismatch() const {
    const std::lock_guard lock(mutex_);
    return owes_mismatch_ || any([](const rank_monitor* one) { return one->owes_mismatch(); });
  }

  /// The keys of the communicators whose ranks are known to disagree.
  [[nodiscard]] std::vector<std::string> disagreed() const {
    const std::lock_guard lock(mutex_);
    return disagreed_;
  }

  /// Lets a communicator's own thread use its monitor.
  [[nodiscard]] std::lock_guard<std::mutex> lock() const { return std::lock_guard(mutex_); }

  void note_loss(const std::vector<int>& lost) {
    const std::lock_guard lock(mutex_);
    for (rank_monitor* one : open_) one->note_loss(lost);
  }

  /// True once a finding has begun to end the process, after which nothing needs asking.
  [[nodiscard]] bool is_ending() const { return is_ending_; }

  /// After a failure, some rank may never let go of the store.
  void note_failure() { has_failed_ = true; }
  [[nodiscard]] bool has_failed() const { return has_failed_; }

  void note_departure(process_status last) {
    const std::lock_guard lock(mutex_);
    departed_ = std::move(last);
    has_lost_first_ = true;
  }

  /// True once process 0 has left.
  [[nodiscard]] bool has_lost_first() const { return has_lost_first_; }

  /// The last status of process 0, which is empty until it has left.
  [[nodiscard]] process_status departed() const {
    const std::lock_guard lock(mutex_);
    return departed_;
  }

  void advance(milliseconds elapsed) {
    if (is_ending_) return;
    const std::lock_guard lock(mutex_);
    // A wait with a longer limit of its own allows the whole process that long.
    const bool is_allowed = any([](const rank_monitor* one) { return one->is_in_long_wait(); });
    // Nor is a thread waiting that goes on making calls on another communicator.
    std::vector<std::thread::id> moving;
    const auto is_moving = [&](const rank_monitor* one) {
      return std::count(moving.begin(), moving.end(), one->caller()) != 0;
    };
    for (rank_monitor* one : open_) {
      if (one->advance(elapsed) && !is_moving(one)) moving.push_back(one->caller());
    }
    for (rank_monitor* one : open_) {
      if (is_allowed || (is_moving(one) && one->is_between_calls())) one->allow();
    }
    since_status_ += elapsed;
  }

  /// True if the other ranks should be asked about some communicator now.
  [[nodiscard]] bool is_due() const {
    const std::lock_guard lock(mutex_);
    const bool has_news = (!closed_.empty() && closed_.back().has_come_to_rest) ||
                          any([](const rank_monitor* one) { return !one->is_compared(); });
    return (compares_ && has_news && since_status_ >= interval_) ||
           any([this](const rank_monitor* one) { return one->is_due(departed_); });
  }

  /// True if some rank here is giving up, and no recent finding says why.
  [[nodiscard]] bool needs_explanation() const {
    const std::lock_guard lock(mutex_);
    return any(
        [this](const rank_monitor* one) { return one->needs_explanation(2 * answer_time_); });
  }

  /// The communicators whose keys are in `whole` give their whole history.
  [[nodiscard]] process_status status(const std::vector<std::string>& whole = {}) {
    const std::lock_guard lock(mutex_);
    since_status_ = {};
    process_status all;
    for (report& last : closed_) {
      all.push_back(last.with_calls(is_among(whole, last.key) ? last.calls.size() : 1));
      last.has_come_to_rest = false;
    }
    for (rank_monitor* one : open_) all.push_back(one->answer(whole, departed_));
    tell_namesakes_apart(all);
    return all;
  }

  /// Nobody can ask it for more, so this has as much of the histories as the store can spare.
  [[nodiscard]] process_status last_status(bool is_exiting) const {
    const std::lock_guard lock(mutex_);
    const std::size_t reports = std::max<std::size_t>(closed_.size() + open_.size(), 1);
    const std::size_t calls = std::max(calls_at_close_ / reports, fewest_calls);
    process_status all;
    for (const report& last : closed_) all.push_back(last.with_calls(calls));
    for (const rank_monitor* one : open_)
      all.emplace_back(one->last_report(calls)).is_exiting = is_exiting;
    return all;
  }

  /// Takes in what was found from the last `status`, prints it, and ends the process if it should.
  void act_on(const finding& found, bool is_leader) {
    if (is_ending_) return;
    const bool is_mismatch = !found.disagreed.empty();
    if (is_leader && (is_mismatch || (found.is_hang && found.is_new)) && (watches_ || terminates_))
      print_report(found.text);
    // A mismatch that checked mode has found is an exception on both ranks, and no hang.
    const bool is_hang =
        found.is_hang && found.is_certain && found.failing_as != interruption::mismatch;
    if (!terminates_ || !(is_hang || is_mismatch)) return take_in(found, is_leader);
    // No communicator fails, or the program could end first by an exception, or catch it and go on.
    is_ending_ = true;
    fail_at_exit();
    if (!is_leader) {
      print_report(concat(is_hang ? "the job hangs" : "the ranks disagree", ", as global rank ",
                          found.leader, " has reported"));
    }
    // On a thread of its own, so that the leader can go on to publish the finding.
    try {
      start_thread([] { end_process(); }).detach();
    } catch (const backend_error&) {
      end_process();
    }
  }

  /// Acts on a finding that this process makes by itself, unless another thread has just done so.
  void conclude(function_ref<bool()> is_needed, function_ref<finding()> diagnose) {
    const std::lock_guard lock(concluding_);
    if (is_needed()) act_on(diagnose(), true);
  }

  /// For a thread that is about to throw.
  void end_if_asked(bool has_timed_out) const {
    if (is_ending_ || (terminates_ && has_timed_out)) end_process();
  }

 private:
  static constexpr std::size_t most_closed = 64;
  static constexpr std::size_t fewest_calls = 16;

  void take_in(const finding& found, bool is_leader) {
    const std::lock_guard lock(mutex_);
    for (rank_monitor* one : open_) one->apply(found);
    for (const std::string& key : found.disagreed) disagreed_.push_back(key);
    owes_mismatch_ = owes_mismatch_ || (is_leader && found.has_no_taker);
    // One that was closed after the status was given has not been compared.
    closed_.remove_if([&](const report& last) {
      return !last.has_come_to_rest && !is_among(found.half_closed, last.key);
    });
  }

  [[nodiscard]] bool any(function_ref<bool(const rank_monitor*)> test) const {
    return std::any_of(open_.begin(), open_.end(), test);
  }

  /// It runs no destructor, since any of them may wait for CUDA.
  [[noreturn]] static void end_process() {
    // This process may serve the store, from which the others are reading the finding.
    std::this_thread::sleep_for(milliseconds(500));
    if (::ftrylockfile(stdout) == 0) static_cast<void>(std::fflush(stdout));
    std::_Exit(EXIT_FAILURE);
  }

  const milliseconds answer_time_;
  const milliseconds interval_;
  const std::size_t calls_at_close_;
  const bool watches_;
  const bool compares_;
  const bool terminates_;
  std::atomic<bool> is_ending_ = false;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> has_lost_first_ = false;
  std::mutex concluding_;

  mutable std::mutex mutex_;
  std::list<rank_monitor*> open_;
  process_status closed_;
  process_status departed_;
  std::vector<std::string> disagreed_;
  milliseconds since_status_{};
  bool owes_mismatch_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
