#pragma once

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

  process_monitor(const options& settings, int processes)
      : answer_time_(std::clamp(settings.timeout / 4, milliseconds(1000), milliseconds(2000)) +
                     milliseconds(processes / 4)),
        prints_(settings.watch != watch::off),
        terminates_(settings.on_hang == on_hang::terminate) {}

  /// How long a live process may take to answer.
  [[nodiscard]] milliseconds answer_time() const { return answer_time_; }

  void add(rank_monitor& one) {
    const std::lock_guard lock(mutex_);
    open_.push_back(&one);
  }

  /// Its last report is kept for a while, to tell a rank that left from one that has died.
  void remove(rank_monitor& one) {
    const std::lock_guard lock(mutex_);
    std::erase(open_, &one);
    closed_.push_back(one.last_report());
    if (closed_.size() > most_closed) closed_.pop_front();
  }

  /// Lets a communicator's own thread use its monitor.
  [[nodiscard]] std::lock_guard<std::mutex> lock() const { return std::lock_guard(mutex_); }

  void note_loss(const std::vector<int>& lost) {
    const std::lock_guard lock(mutex_);
    for (rank_monitor* one : open_) one->note_loss(lost);
  }

  /// After a failure, some rank may never let go of the store.
  void note_failure() { has_failed_ = true; }
  [[nodiscard]] bool has_failed() const { return has_failed_; }

  void note_departure(process_status last) {
    const std::lock_guard lock(mutex_);
    departed_ = std::move(last);
  }

  /// The last status of process 0, which is empty until it has left.
  [[nodiscard]] process_status departed() const {
    const std::lock_guard lock(mutex_);
    return departed_;
  }

  void advance(milliseconds elapsed) {
    const std::lock_guard lock(mutex_);
    // A wait with a longer limit of its own allows the whole process that long.
    const bool is_allowed = any([](const rank_monitor* one) { return one->is_in_long_wait(); });
    for (rank_monitor* one : open_) one->advance(elapsed, is_allowed);
  }

  /// True if the other ranks should be asked about some communicator now.
  [[nodiscard]] bool is_due() const {
    const std::lock_guard lock(mutex_);
    return any([this](const rank_monitor* one) { return one->is_due(departed_); });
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
    process_status all = closed_;
    for (rank_monitor* one : open_) all.push_back(one->answer(whole, departed_));
    return all;
  }

  [[nodiscard]] process_status last_status(bool is_exiting) const {
    const std::lock_guard lock(mutex_);
    process_status all = closed_;
    for (const rank_monitor* one : open_)
      all.emplace_back(one->last_report()).is_exiting = is_exiting;
    return all;
  }

  /// Takes in what was found from the last `status`, prints it, and ends the process if it should.
  void act_on(const finding& found, bool is_leader) {
    if (found.is_hang && found.is_new && is_leader && (prints_ || terminates_))
      print_report(found.text);
    {
      const std::lock_guard lock(mutex_);
      for (rank_monitor* one : open_) one->apply(found);
    }
    // A mismatch that checked mode has found is an exception on both ranks, and no hang.
    if (!terminates_ || !found.is_hang || !found.is_certain || !found.mismatched.empty()) return;
    if (!is_leader)
      print_report(concat("the job hangs, as global rank ", found.leader, " has reported"));
    // On a thread of its own, so that the leader can go on to publish the finding.
    try {
      start_thread([] { end_process(); }).detach();
    } catch (const backend_error&) {
      end_process();
    }
  }

  /// Acts on a finding that this process makes by itself, unless another thread has just done so.
  void conclude(const auto& is_needed, const auto& diagnose) {
    const std::lock_guard lock(concluding_);
    if (is_needed()) act_on(diagnose(), true);
  }

  void act_on_timeout() const {
    if (terminates_) end_process();
  }

 private:
  static constexpr std::size_t most_closed = 64;

  [[nodiscard]] bool any(const auto& test) const {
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
  const bool prints_;
  const bool terminates_;
  std::atomic<bool> has_failed_ = false;
  std::mutex concluding_;

  mutable std::mutex mutex_;
  std::list<rank_monitor*> open_;
  process_status closed_;
  process_status departed_;
};

}  // namespace SPANCL_NAMESPACE::detail
