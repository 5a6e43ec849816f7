#pragma once

#include <spancl/core/detail/thread.hpp>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// A thread that does something from time to time. The destructor wakes it, and joins it.
class stoppable_thread {
 public:
  explicit stoppable_thread(std::function<void(stoppable_thread&)> work)
      : thread_(start_thread([this, run = std::move(work)] { run(*this); })) {}

  stoppable_thread(const stoppable_thread&) = delete;
  stoppable_thread& operator=(const stoppable_thread&) = delete;

  ~stoppable_thread() {
    {
      const std::lock_guard lock(mutex_);
      is_stopped_ = true;
    }
    stopped_.notify_one();
    thread_.join();
  }

  /// For the thread itself: sleeps, and returns false as soon as it should end.
  bool sleep_for(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return !stopped_.wait_for(lock, time, [this] { return is_stopped_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool is_stopped_ = false;
  std::thread thread_;  // last, because it uses the rest
};

}  // namespace SPANCL_NAMESPACE::detail
