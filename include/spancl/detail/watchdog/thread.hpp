#pragma once

#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/watchdog/inquiry.hpp>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The watchdog of one process in one job. One thread keeps time, and another answers inquiries. So
/// a rank that is busy, asleep or stuck can still say where it is.
///
/// A store may stay silent for as long as the timeout. Whatever uses it therefore runs on a thread
/// that can be left behind, and that holds a share in this object.
class watcher : public std::enable_shared_from_this<watcher> {
 public:
  using milliseconds = std::chrono::milliseconds;

  /// `shared` may be null.
  watcher(std::shared_ptr<store> shared, job_place place, const options& settings)
      : store_(std::move(shared)),
        place_(std::move(place)),
        timeout_(settings.timeout),
        answer_time_(std::clamp(timeout_ / 4, milliseconds(1000), milliseconds(2000)) +
                     milliseconds(place_.processes / 4)),
        prints_(settings.watch != watch::off),
        terminates_(settings.on_hang == on_hang::terminate) {
    if (!store_ || place_.processes == 1) return;
    store_->allow_pauses(timeout_);
    inquiry_.emplace(*store_, place_, list, answer_time_,
                     [this](const finding& found, bool is_leader) { act_on(found, is_leader); });
  }

  void start(bool keeps_time) {
    if (keeps_time) timer_ = start_thread([self = shared_from_this()] { self->keep_time(); });
    if (!inquiry_) return;
    listener_ = start_thread([self = shared_from_this()] {
      try {
        self->inquiry_->listen();
      } catch (...) {  // whoever needs the store next will find out, and say so
      }
    });
    tell_peers_at_exit();
  }

  /// Ends this process's part in the job.
  void stop() noexcept {
    {
      const std::lock_guard lock(mutex_);
      is_stopped_ = true;
    }
    stopped_.notify_one();
    if (timer_.joinable()) timer_.join();
    if (listener_.joinable()) {
      const auto leave = [self = shared_from_this()] {
        self->inquiry_->post_last_status();
        self->inquiry_->stop();
        self->inquiry_->leave(self->has_failed);
      };
      within(has_failed ? answer_time_ : timeout_, leave).empty() ? listener_.join()
                                                                  : listener_.detach();
    }
    if (!store_) return;
    // A rank that waits for this one in vain needs the store just after its timeout, to say so.
    const milliseconds grace = (2 * answer_time_) + milliseconds(1500);
    store_->linger(has_failed ? grace : std::min(timeout_, milliseconds::max() - grace) + grace);
  }

  std::string explain(communicator_state& state, watch_link::reason why) {
    list.note_giving_up(state, why);
    const auto is_needed = [this] { return list.has_unexplained_failure(2 * answer_time_); };
    if (is_needed()) ask(is_needed);
    std::string text = list.finding_about(state);
    list.note_giving_up(state, watch_link::reason::none);
    if (why == watch_link::reason::timeout && terminates_) end_process();
    return text;
  }

  watch_list list;
  std::atomic<bool> has_failed = false;  // some rank may then never let go of the store

 private:
  /// Why `work` on the store failed, or nothing.
  static std::string within(milliseconds limit, std::function<void()> work) noexcept {
    try {
      if (finishes_in_time(deadline(limit), std::move(work))) return "";
      return concat("it has not answered for ", limit,
                    "; global rank 0 serves it, unless the job brought its own");
    } catch (const std::exception& failure) {
      return failure.what();
    } catch (...) {
      return "it threw what is no std::exception";
    }
  }

  void keep_time() {
    const milliseconds tick = std::clamp(timeout_ / 50, milliseconds(20), milliseconds(250));
    std::unique_lock lock(mutex_);
    auto last = deadline::clock::now();
    while (!stopped_.wait_for(lock, tick, [this] { return is_stopped_.load(); })) {
      lock.unlock();
      const auto elapsed = std::chrono::floor<milliseconds>(deadline::clock::now() - last);
      last += elapsed;
      // A tick that is very late means that this process was suspended, and probably its peers too.
      list.advance(elapsed < tick + milliseconds(500) ? elapsed : tick);
      if (list.is_due()) ask([this] { return list.is_due(); });
      lock.lock();
    }
  }

  /// Why the other processes could not be asked, or nothing.
  std::string run_inquiry(const std::function<bool()>& is_needed) {
    const milliseconds limit = (3 * answer_time_) + milliseconds(2000);
    const int elections = inquiry_->elections();
    const auto code = std::make_shared<std::atomic<int>>(ETIMEDOUT);
    const std::string fault = within(limit, [self = shared_from_this(), is_needed, code] {
      try {
        self->inquiry_->run(is_needed);
      } catch (const backend_error& failure) {
        *code = failure.code();
        throw;
      }
    });
    if (fault.empty()) return "";
    if (*code == ETIMEDOUT && inquiry_->elections() != elections) {
      return concat(
          "the other ranks were asked, but there is no finding after ", limit,
          "; the rank that compares their answers is slow or has stopped, or the store has");
    }
    return concat(describe_store_failure(*code), ", so the other ranks cannot be asked (", fault,
                  ")");
  }

  /// Asks the other processes, or else makes the most of what this one knows.
  void ask(const std::function<bool()>& is_needed) {
    job_status job{{}, place_.ranks_per_process, {}};
    if (inquiry_) {
      job.obstacle = run_inquiry(is_needed);
      if (job.obstacle.empty()) return;
      // It is no news if its server has left in good order, or if the program has had an error
      // since.
      job.is_obstacle_new = !list.departed() && !has_failed;
    } else if (place_.processes > 1) {
      job.obstacle = "without a store, the other ranks cannot be asked";
    }
    const std::lock_guard lock(asking_);
    if (!is_needed()) return;
    job.processes.resize(static_cast<std::size_t>(place_.processes));
    job.processes.front() = list.departed();
    job.processes[static_cast<std::size_t>(place_.process)] = list.status();
    if (job.obstacle.empty() || list.departed()) {
      job.processes[static_cast<std::size_t>(place_.process)] =
          list.status(diagnosis(job).result().explained);
    }
    act_on(diagnosis(job).result(), true);
  }

  void act_on(const finding& found, bool is_leader) {
    if (found.is_hang && found.is_new && is_leader && (prints_ || terminates_)) print(found.text);
    list.apply(found);
    // A mismatch that checked mode has found is an exception on both ranks, and no hang.
    if (!terminates_ || !found.is_hang || !found.is_certain || !found.mismatched.empty()) return;
    if (!is_leader) print(concat("the job hangs, as global rank ", found.leader, " has reported"));
    // On a thread of its own, so that the leader can go on to publish the finding.
    try {
      start_thread(end_process).detach();
    } catch (const backend_error&) {
      end_process();
    }
  }

  /// One write, so that the lines of several processes do not mix.
  static void print(const std::string& text) {
    const std::string all = concat("spancl: ", text, "\n");
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, all.data(), all.size());
  }

  /// It runs no destructor, since any of them may wait for CUDA.
  [[noreturn]] static void end_process() {
    // This process may serve the store, from which the others are reading the finding.
    std::this_thread::sleep_for(milliseconds(500));
    if (::ftrylockfile(stdout) == 0) static_cast<void>(std::fflush(stdout));
    std::_Exit(EXIT_FAILURE);
  }

  /// `exit` destroys no local variable, and the peers must not take a finished process for a dead
  /// one.
  void tell_peers_at_exit() {
    struct unfinished_jobs {
      std::mutex mutex;
      std::vector<std::weak_ptr<watcher>> all;
    };
    static unfinished_jobs jobs;
    const auto tell = [](int status, void* /*data*/) {
      for (const auto& weak : jobs.all) {
        const auto one = weak.lock();
        if (!one || one->process_ != ::getpid() || one->is_stopped_) continue;
        within(one->answer_time_, [one, status] { one->inquiry_->post_last_status(status == 0); });
      }
    };
    // Registered after the list, and so called before it is destroyed.
    [[maybe_unused]] static const int registered = ::on_exit(tell, nullptr);
    const std::lock_guard lock(jobs.mutex);
    std::erase_if(jobs.all, [](const auto& weak) { return weak.expired(); });
    jobs.all.push_back(weak_from_this());
  }

  const std::shared_ptr<store> store_;
  const job_place place_;
  const milliseconds timeout_;
  const milliseconds answer_time_;  // how long a live process may take to answer
  const bool prints_;
  const bool terminates_;
  const pid_t process_ = ::getpid();
  std::optional<inquiry> inquiry_;

  std::mutex asking_;
  std::mutex mutex_;
  std::condition_variable stopped_;
  std::atomic<bool> is_stopped_ = false;
  std::thread timer_;
  std::thread listener_;
};

}  // namespace SPANCL_NAMESPACE::detail
