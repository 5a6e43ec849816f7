#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/process_name.hpp>
#include <spancl/detail/rendezvous/store_round.hpp>
#include <spancl/detail/watchdog/diagnosis.hpp>
#include <spancl/detail/watchdog/process_monitor.hpp>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// This process's place in its job, and the job's place in its store.
struct job_place {
  std::shared_ptr<store> shared;
  std::string key;
  int process = 0;
  int processes = 1;
  int ranks_per_process = 1;

  [[nodiscard]] store_round round(const auto&... name) const {
    return {*shared, concat(key, "/", name...), processes};
  }
  /// Where a process posts its last status when it leaves.
  [[nodiscard]] store_round last_statuses() const { return round("left"); }
  /// Each process's entry stays there until the last process has left.
  [[nodiscard]] store_round names() const { return round("name"); }
};

/// How the processes of a job ask each other how far they have got.
///
/// Each has an inbox in the store, on which a thread waits, so an idle job makes no requests. The
/// process that wins the election for the next inquiry wakes them all, reads their statuses, and
/// publishes one finding. If ranks differ, it first asks a few of them for their whole histories.
/// A process that leaves the job posts a last status instead, and the last to do so compares them.
class inquiry {
 public:
  using milliseconds = std::chrono::milliseconds;

  inquiry(job_place place, std::shared_ptr<process_monitor> process)
      : place_(std::move(place)), process_(std::move(process)) {}

  /// Leads an inquiry, or waits for another process's, until none `is_needed`.
  void run(function_ref<bool()> is_needed) {
    std::uint64_t number = 0;
    for (int attempt = 0; attempt < 4; ++attempt) {
      std::unique_lock lock(mutex_);
      ended_.wait_for(lock, 2 * answer_time_,
                      [&] { return last_ended_ >= std::max(number, last_begun_); });
      number = std::max(number, last_begun_) + 1;
      lock.unlock();
      if (!is_needed()) return;
      const bool has_won = statuses(number).elect();
      ++elections_;
      if (has_won && begin(number)) lead(number);
    }
  }

  /// How many elections the store has decided for this process, which shows that it answers.
  [[nodiscard]] int elections() const { return elections_; }

  /// So that a finding can say where to look, even for a process that has died.
  void post_name() const { names_.post(place_.process, process_name::own().text()); }

  /// Answers the other processes until `leave`.
  void listen() {
    const std::lock_guard lock(listening_);
    while (!is_stopped_) {
      // Once process 0 has left, it serves the store only while it hears from the others.
      const milliseconds wait = process_->has_lost_first() ? answer_time_ : std::chrono::hours(24);
      if (!inboxes_.entry(place_.process, wait)) {
        std::this_thread::sleep_for(milliseconds(10));  // in case the store does not wait
        continue;
      }
      if (const auto last = place_.process != 0 && !process_->has_lost_first()
                                ? last_statuses_.entry(0, {})
                                : std::nullopt) {
        process_->note_departure(decode<process_status>(*last));
      }
      inboxes_.erase_entry(place_.process);
      if (is_stopped_) return;
      // The inboxes' result is the number of the latest inquiry.
      const auto number =
          decode<std::uint64_t>(inboxes_.result({}).value_or(encode(std::uint64_t{0})));
      try {
        if (begin(number)) answer(number);
      } catch (const backend_error& failure) {
        if (failure.code() != ENOSPC) throw;
        end(number);  // there may be room by the next one
      }
    }
  }

  /// Process 0 usually serves the store, so the others take a copy of its last status at once.
  void post_last_status(bool is_exiting) {
    last_statuses_.post(place_.process, encode(process_->last_status(is_exiting)));
    if (place_.process == 0) inboxes_.post_for_all("");
    if (has_ended_.exchange(true) || !ends_.arrive(lost()) || !process_->compares()) return;
    job_status job = empty_job();
    read(job, last_statuses_, last_statuses_.all_ranks(), {});
    process_->act_on(conclude(job).found, true);
  }

  /// Gives the other processes time to copy what process 0 has posted.
  void await_readers() const {
    const auto have_read = [&] {
      const auto unread = inboxes_.read(others());
      return std::count(unread.begin(), unread.end(), std::nullopt) == std::ssize(unread);
    };
    if (place_.process == 0) poll_until(answer_time_, have_read, remote_backoff);
  }

  /// Ends `listen`. The last process to leave clears up the store.
  void leave() {
    post_last_status(false);
    is_stopped_ = true;
    inboxes_.post(place_.process, "");
    const std::lock_guard lock(listening_);
    if (!last_statuses_.arrive(lost())) return;
    if (const auto latest = inboxes_.result({})) erase_inquiry(decode<std::uint64_t>(*latest));
    for (const store_round* round : {&inboxes_, &last_statuses_, &names_}) round->erase_all();
    ends_.erase_result();
  }

  /// What is known before any process has been asked.
  [[nodiscard]] job_status empty_job() const {
    job_status job(place_.processes, place_.ranks_per_process);
    job.is_compared = process_->compares();
    job.disagreed = process_->disagreed();
    return job;
  }

 private:
  /// The leader's answer. If it names witnesses in answer to the statuses, a second one follows.
  struct conclusion {
    finding found;
    std::vector<int> witnesses;
    std::vector<std::string> subjects;
    int silent = 0;

    static void fields(auto& self, auto visit) {
      visit(self.found, self.witnesses, self.subjects, self.silent);
    }
  };

  [[nodiscard]] std::vector<int> others() const {
    std::vector<int> processes = inboxes_.all_ranks();
    std::erase(processes, place_.process);
    return processes;
  }

  /// After a failure, nobody counts on the processes that were silent in the last inquiry.
  [[nodiscard]] int lost() const { return process_->has_failed() ? silent_.load() : 0; }

  /// Reads the entries of those of `processes` that have one in time, and gives the others.
  static std::vector<int> read(job_status& job, const store_round& from,
                               const std::vector<int>& processes, milliseconds wait) {
    std::vector<int> missing;
    auto process = processes.begin();
    for (const auto& entry : from.read(processes, deadline(wait))) {
      if (entry) job.of(*process) = decode<process_status>(*entry);
      if (!entry) missing.push_back(*process);
      ++process;
    }
    return missing;
  }

  [[nodiscard]] store_round statuses(std::uint64_t number) const {
    return place_.round("inquiry/", number);
  }
  [[nodiscard]] store_round histories(std::uint64_t number) const {
    return place_.round("histories/", number);
  }

  /// With the entries of processes that were lost before they could erase them.
  void erase_inquiry(std::uint64_t number) const {
    statuses(number).erase_all();
    histories(number).erase_all();
  }

  bool begin(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    return std::exchange(last_begun_, std::max(last_begun_, number)) < number;
  }

  void end(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    last_ended_ = std::max(last_ended_, number);
    ended_.notify_all();
  }

  [[nodiscard]] conclusion conclude(const job_status& job) const {
    const diagnosis made(job);
    conclusion result{made.result(), made.witnesses(), made.subjects(), silent_};
    result.found.leader = place_.process * place_.ranks_per_process;
    if (!result.found.text.empty()) result.found.text += locate(made.suspects());
    return result;
  }

  /// A line for each of the global `ranks`.
  [[nodiscard]] std::string locate(const std::vector<int>& ranks) const {
    std::string lines;
    for (const int rank : ranks) {
      if (const auto name = names_.entry(rank / place_.ranks_per_process, {}))
        lines += concat("\n  global rank ", rank, " is ", *name);
    }
    return lines;
  }

  void lead(std::uint64_t number) {
    job_status job = empty_job();
    inboxes_.publish(encode(number));
    inboxes_.post_for_all("");
    const std::vector<int> present = read(job, last_statuses_, others(), {});
    silent_ = static_cast<int>(
        read(job, last_statuses_, read(job, statuses(number), present, answer_time_), {}).size());
    job.of(place_.process) = process_->status();

    conclusion latest = conclude(job);
    const bool has_witnesses = !latest.witnesses.empty();
    if (has_witnesses) {
      statuses(number).publish(encode(latest));
      std::vector<int> asked;
      for (const int process : latest.witnesses) {
        if (std::binary_search(present.begin(), present.end(), process)) asked.push_back(process);
      }
      read(job, histories(number), asked, answer_time_);
      job.of(place_.process) = process_->status(latest.subjects);
      latest = conclude(job);
    }
    // Printed before it is published, since the other processes may end the job on hearing it.
    process_->act_on(latest.found, true);
    (has_witnesses ? histories(number) : statuses(number)).publish(encode(latest));
    end(number);
    if (number > 1) erase_inquiry(number - 1);
  }

  void answer(std::uint64_t number) {
    // The leader may first wait for a silent process.
    const auto result_of = [&](const store_round& from) { return from.result(2 * answer_time_); };
    statuses(number).post(place_.process, encode(process_->status()));
    if (std::optional<std::string> result = result_of(statuses(number))) {
      const auto [quick, witnesses, subjects, silent] = decode<conclusion>(*result);
      silent_ = silent;
      const bool is_witness =
          std::binary_search(witnesses.begin(), witnesses.end(), place_.process);
      if (is_witness) histories(number).post(place_.process, encode(process_->status(subjects)));
      if (!witnesses.empty()) result = result_of(histories(number));
      if (result) process_->act_on(decode<conclusion>(*result).found, false);
      if (is_witness) histories(number).erase_entry(place_.process);
    }
    end(number);
    statuses(number).erase_entry(place_.process);
  }

  const job_place place_;
  const std::shared_ptr<process_monitor> process_;
  const milliseconds answer_time_ = process_->answer_time();
  const store_round inboxes_ = place_.round("inbox");
  const store_round last_statuses_ = place_.last_statuses();
  const store_round names_ = place_.names();
  const store_round ends_ = place_.round("ended");  // by leaving, or by `exit`
  std::atomic<bool> has_ended_ = false;
  std::atomic<int> elections_ = 0;
  std::atomic<int> silent_ = 0;  // processes, in the last inquiry
  std::atomic<bool> is_stopped_ = false;
  std::mutex listening_;

  std::mutex mutex_;
  std::condition_variable ended_;
  std::uint64_t last_begun_ = 0;
  std::uint64_t last_ended_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail
