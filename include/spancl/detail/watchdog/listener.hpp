#pragma once

#include <spancl/core/detail/at_exit.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/detail/watchdog/inquiry.hpp>

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// The watchdog's way to the other processes of a job. Its thread answers their inquiries, so a
/// rank that is busy, asleep or stuck can still say where it is.
///
/// A store may stay silent for as long as the timeout. Whatever uses it therefore runs on a thread
/// that can be left behind, and that holds a share in the `inquiry`.
class listener : public std::enable_shared_from_this<listener> {
 public:
  using milliseconds = std::chrono::milliseconds;

  listener(job_place place, std::shared_ptr<process_monitor> process, milliseconds timeout)
      : place_(std::move(place)), process_(std::move(process)), timeout_(timeout) {}

  listener(const listener&) = delete;
  listener& operator=(const listener&) = delete;

  /// Ends this process's part in the job.
  ~listener() {
    const bool has_failed = process_->has_failed();
    const auto leave = [asked = inquiry_] { asked->leave(); };
    const bool has_left = end(has_failed ? answer_time_ : timeout_, leave);
    if (thread_.joinable()) has_left ? thread_.join() : thread_.detach();
    linger(has_failed);
  }

  void start() {
    end_at_exit();
    if (place_.processes == 1) return;
    place_.shared->allow_pauses(timeout_);
    inquiry_->post_name();
    thread_ = start_thread([asked = inquiry_] {
      try {
        asked->listen();
      } catch (...) {  // whoever needs the store next will find out, and say so
      }
    });
  }

  /// Asks the other processes, or else makes the most of what this one knows.
  void ask(const std::function<bool()>& is_needed) const {
    const store_obstacle met = place_.processes > 1 ? run_inquiry(is_needed) : store_obstacle{};
    if (place_.processes == 1 || !met.text.empty()) conclude_alone(is_needed, met);
  }

 private:
  /// Why the other processes could not be asked, or nothing.
  struct store_obstacle {
    std::string text = {};
    int code = ETIMEDOUT;
  };

  void conclude_alone(const std::function<bool()>& is_needed, const store_obstacle& met) const {
    process_->conclude(is_needed, [&] {
      job_status job = inquiry_->empty_job();
      job.obstacle = met.text;
      process_status departed = process_->departed();
      const bool can_compare = job.obstacle.empty() || !departed.empty();
      // It is no news if its server has left in good order, or if the program has had an error
      // since. A full store says nothing of any rank.
      job.is_obstacle_new = !can_compare && !is_store_full(met.code) && !process_->has_failed();
      if (!departed.empty()) job.of(0) = std::move(departed);
      job.of(place_.process) = process_->status();
      if (can_compare) job.of(place_.process) = process_->status(diagnosis(job).subjects());
      return diagnosis(job).result();
    });
  }

  /// A rank that waits for this one in vain needs the store just after its timeout, to say so.
  void linger(bool has_failed) const noexcept {
    const milliseconds grace = (2 * answer_time_) + milliseconds(1500);
    place_.shared->linger(has_failed ? grace
                                     : std::min(timeout_, milliseconds::max() - grace) + grace);
  }

  /// Hands in this process's last calls by `post`, and says whether the store took them. If not,
  /// they are compared with those that this process has.
  bool end(milliseconds limit, std::function<void()> post) const noexcept {
    const std::string obstacle = thread_.joinable() ? within(limit, std::move(post)).text : "";
    const bool is_alone = !thread_.joinable() || (!obstacle.empty() && process_->has_lost_first());
    if (process_->compares() && is_alone) conclude_alone([] { return true; }, {obstacle});
    if (process_->owes_mismatch()) fail_at_exit();
    return obstacle.empty();
  }

  static store_obstacle within(milliseconds limit, std::function<void()> work) noexcept {
    try {
      if (finishes_in_time(deadline(limit), std::move(work))) return {};
      return {concat("it has not answered for ", limit,
                     "; global rank 0 serves it, unless the job brought its own")};
    } catch (const backend_error& failure) {
      return {failure.what(), failure.code()};
    } catch (const std::exception& failure) {
      return {failure.what()};
    } catch (...) {
      return {"it threw what is no std::exception"};
    }
  }

  [[nodiscard]] store_obstacle run_inquiry(const std::function<bool()>& is_needed) const {
    const milliseconds limit = (3 * answer_time_) + milliseconds(2000);
    const int elections = inquiry_->elections();
    const auto [fault, code] =
        within(limit, [asked = inquiry_, is_needed] { asked->run(is_needed); });
    if (fault.empty()) return {};
    if (code == ETIMEDOUT && inquiry_->elections() != elections) {
      return {concat(
          "the other ranks were asked, but there is no finding after ", limit,
          "; the rank that compares their answers is slow or has stopped, or the store has")};
    }
    return {
        concat(describe_store_failure(code), ", so the other ranks cannot be asked (", fault, ")"),
        code};
  }

  /// `exit` destroys no local variable, and the peers must not take a finished process for a dead
  /// one.
  void end_at_exit() {
    static std::mutex mutex;
    static std::list<std::weak_ptr<listener>> unfinished;
    static constexpr auto for_each = [](const auto& action) {
      for (const auto& weak : unfinished) {
        if (const auto one = weak.lock(); one && one->made_by_ == ::getpid()) action(*one);
      }
    };
    const auto at_exit = [](int status, void* /*data*/) {
      for_each([status](const listener& one) {
        const auto post = [asked = one.inquiry_, status] { asked->post_last_status(status == 0); };
        if (one.end(one.answer_time_, post)) one.linger(status != 0 || one.process_->has_failed());
      });
    };
    // That takes the store away at once, and tells no status.
    const auto at_quick_exit = [] {
      for_each([](const listener& one) {
        one.end(2 * one.answer_time_, [asked = one.inquiry_] {
          asked->post_last_status(true);
          asked->await_readers();
        });
      });
    };
    // Registered after the list, and so called before it is destroyed.
    [[maybe_unused]] static const int registered =
        ::on_exit(at_exit, nullptr) + std::at_quick_exit(at_quick_exit);
    const std::lock_guard lock(mutex);
    std::erase_if(unfinished, [](const auto& weak) { return weak.expired(); });
    unfinished.push_back(weak_from_this());
  }

  const job_place place_;
  const std::shared_ptr<process_monitor> process_;
  const milliseconds timeout_;
  const milliseconds answer_time_ = process_->answer_time();
  const pid_t made_by_ = ::getpid();
  const std::shared_ptr<inquiry> inquiry_ = std::make_shared<inquiry>(place_, process_);
  std::thread thread_;
};

}  // namespace SPANCL_NAMESPACE::detail
