#pragma once

#include <spancl/core/detail/thread.hpp>
#include <spancl/core/store.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Something that has to answer when a rank of the job raises the alarm.
class listener {
 public:
  /// Returns true to be called again soon, even if there is no new alarm.
  virtual bool on_alarm() = 0;

 protected:
  ~listener() = default;
};

/// This process's part in a job: the store, and a thread that watches it for alarms. The thread is
/// what lets a rank that is busy, asleep or stuck still say where it is.
class watcher {
 public:
  watcher(std::shared_ptr<store> shared, const std::string& token,
          std::chrono::milliseconds timeout)
      : store_(std::move(shared)),
        alarm_key_(token + "/alarm"),
        timeout_(timeout),
        interval_(std::clamp(timeout / 50, std::chrono::milliseconds(50),
                             std::chrono::milliseconds(5000))),
        thread_(start_thread([this] { watch(); })) {}

  watcher(const watcher&) = delete;
  watcher& operator=(const watcher&) = delete;

  ~watcher() {
    {
      const std::lock_guard lock(mutex_);
      is_over_ = true;
    }
    over_.notify_one();
    thread_.join();
    // A rank that waits for this one in vain needs the store just after its timeout, to say so.
    const auto grace = 2 * answer_time();
    store_->linger(has_failed_
                       ? std::min(timeout_, grace)
                       : std::min(timeout_, std::chrono::milliseconds::max() - grace) + grace);
  }

  [[nodiscard]] store& shared_store() const { return *store_; }

  /// How long a live rank may take to answer an alarm.
  [[nodiscard]] std::chrono::milliseconds answer_time() const {
    return (2 * interval_) + std::chrono::milliseconds(500);
  }

  /// `cause` differs from that of every earlier alarm.
  void raise_alarm(const std::string& cause) { store_->set(alarm_key_, cause); }

  /// After a failure, some rank may never let go of the store, so its server waits only briefly.
  void note_failure() noexcept { has_failed_ = true; }

  void add(listener& one) {
    const std::lock_guard lock(mutex_);
    listeners_.push_back(&one);
    must_ask_ = must_ask_ || !last_alarm_.empty();
  }

  void remove(listener& one) {
    const std::lock_guard lock(mutex_);
    std::erase(listeners_, &one);
  }

 private:
  void watch() {
    std::unique_lock lock(mutex_);
    while (!over_.wait_for(lock, interval_, [this] { return is_over_; })) {
      try {
        lock.unlock();
        const std::string alarm = store_->get(alarm_key_, {}).value_or("");
        lock.lock();
        if (alarm == last_alarm_ && !must_ask_) continue;
        bool again = false;
        for (listener* one : listeners_) again = one->on_alarm() || again;
        must_ask_ = again;
        last_alarm_ = alarm;
      } catch (...) {  // whoever needs the store next will find out, and say so
        if (!lock.owns_lock()) lock.lock();
      }
    }
  }

  const std::shared_ptr<store> store_;
  const std::string alarm_key_;
  const std::chrono::milliseconds timeout_;
  const std::chrono::milliseconds interval_;
  std::atomic<bool> has_failed_ = false;
  std::mutex mutex_;
  std::condition_variable over_;
  std::vector<listener*> listeners_;
  std::string last_alarm_;
  bool must_ask_ = false;
  bool is_over_ = false;
  std::thread thread_;
};

}  // namespace SPANCL_NAMESPACE::detail
