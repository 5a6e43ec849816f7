#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <chrono>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

class nccl_state;

/// A process's communicators on one device, whose streams and memory tie them together. Of those
/// that another shared object has made, it knows only the descendants of its own.
class device_roster {
 public:
  static device_roster& of(int device) {
    static std::mutex mutex;
    static auto* const known = new std::map<int, device_roster>;  // outlives static communicators
    const std::lock_guard lock(mutex);
    return (*known)[device];
  }

  void add(nccl_state& state) {
    const std::lock_guard lock(mutex_);
    open_.push_back(&state);
  }

  void remove(const nccl_state& state) {
    const std::lock_guard lock(mutex_);
    std::erase(open_, &state);
  }

  /// Calls `action` with the communicators. None of them begins to close meanwhile.
  template <class Action>
  void with_open(Action action) {
    const std::lock_guard lock(mutex_);
    action(std::as_const(open_));
  }

  /// For the length of a capture. One that `is_nested` in another has been admitted already.
  [[nodiscard]] std::shared_lock<std::shared_mutex> admit_capture(bool is_nested) {
    if (is_nested) return {};
    return std::shared_lock(captures_);
  }

  /// Waits until no capture is open, and holds up new ones. It holds nothing if the time runs out.
  [[nodiscard]] std::unique_lock<std::shared_mutex> exclude_captures(
      std::chrono::milliseconds limit) {
    std::unique_lock lock(captures_, std::defer_lock);
    poll_until(limit, [&] { return lock.try_lock(); });
    return lock;
  }

 private:
  std::mutex mutex_;
  std::vector<nccl_state*> open_;
  std::shared_mutex captures_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
