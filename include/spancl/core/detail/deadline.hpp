#pragma once

#include <spancl/core/detail/macros.hpp>

#include <chrono>
#include <thread>

namespace SPANCL_NAMESPACE::detail {

/// The end of a wait that starts now.
class deadline {
 public:
  using clock = std::chrono::steady_clock;

  explicit deadline(std::chrono::milliseconds timeout)
      : timeout_(timeout), end_(clock::now() + (timeout < longest ? timeout : longest)) {}

  [[nodiscard]] std::chrono::milliseconds timeout() const { return timeout_; }
  [[nodiscard]] clock::time_point end() const { return end_; }
  [[nodiscard]] bool expired() const { return clock::now() >= end_; }

  [[nodiscard]] std::chrono::milliseconds remaining() const {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end_ - clock::now());
    return left.count() > 0 ? left : std::chrono::milliseconds(0);
  }

 private:
  // Keeps milliseconds::max(), the usual way to say "never", from overflowing the clock.
  static constexpr std::chrono::milliseconds longest = std::chrono::hours(24 * 365 * 10);

  std::chrono::milliseconds timeout_;
  clock::time_point end_;
};

/// Calls `done` until it returns true, or returns false at the deadline. Short waits only yield;
/// longer ones sleep for a sixteenth of the time waited so far, which bounds the added latency.
template <class Predicate>
bool poll_until(const deadline& limit, Predicate done) {
  constexpr deadline::clock::duration spin_time = std::chrono::microseconds(200);
  constexpr deadline::clock::duration longest_nap = std::chrono::milliseconds(5);
  const auto start = deadline::clock::now();
  while (!done()) {
    const auto now = deadline::clock::now();
    if (now >= limit.end()) return false;
    if (now - start < spin_time) {
      std::this_thread::yield();
    } else {
      const auto nap = (now - start) / 16;
      std::this_thread::sleep_for(nap < longest_nap ? nap : longest_nap);
    }
  }
  return true;
}

}  // namespace SPANCL_NAMESPACE::detail
