#pragma once

// How the ranks that wait for one of them tell whether it is slow or lost.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/core/store.hpp>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Changes a key once in each period, for as long as it lives, and then erases it. Work that ends
/// within the first period costs the store nothing.
class heartbeat {
 public:
  heartbeat(store& shared, std::string key, std::chrono::milliseconds period)
      : thread_(start_thread([this, &shared, name = std::move(key), period] {
          try {
            int beats = 0;
            while (!ends_within(period)) shared.set(name, concat(++beats));
            if (beats != 0) shared.erase(name);
          } catch (...) {  // the owner meets the store's failure too
          }
        })) {}

  heartbeat(const heartbeat&) = delete;
  heartbeat& operator=(const heartbeat&) = delete;

  ~heartbeat() {
    {
      const std::lock_guard lock(mutex_);
      has_ended_ = true;
    }
    ended_.notify_one();
    thread_.join();
  }

 private:
  bool ends_within(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return ended_.wait_for(lock, time, [this] { return has_ended_; });
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::thread thread_;  // last, because it uses the rest
};

}  // namespace SPANCL_NAMESPACE::detail
