#pragma once

#include <spancl/core/detail/function_ref.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

namespace SPANCL_NAMESPACE::detail {

/// How another thread can bring a deadline forward.
struct early_end {
  const std::atomic<bool>* flag = nullptr;
  std::chrono::milliseconds interval = std::chrono::milliseconds::max();  // between looks at it
  std::chrono::milliseconds grace{};  // what is left once it is set
};

/// The end of a wait that starts now. Only one thread may use it.
///
/// A wait that goes in `slice`s does not count the time for which the process was suspended: the
/// ranks that it waits for were probably suspended too.
class deadline {
 public:
  using clock = std::chrono::steady_clock;

  explicit deadline(std::chrono::milliseconds timeout, const early_end& early = {})
      : timeout_(timeout), end_(start_ + (timeout < longest ? timeout : longest)), early_(early) {}

  /// After an early end, this is the time that the wait had.
  [[nodiscard]] std::chrono::milliseconds timeout() const { return timeout_; }
  [[nodiscard]] bool is_cut_short() const { return is_cut_short_; }
  [[nodiscard]] bool expired() const { return remaining().count() == 0; }

  [[nodiscard]] std::chrono::milliseconds remaining() const {
    const auto now = clock::now();
    if (now - std::chrono::milliseconds(500) > slice_end_) end_ += now - slice_end_;
    slice_end_ = clock::time_point::max();
    if (early_.flag != nullptr && *early_.flag && now + early_.grace < end_) {
      is_cut_short_ = true;
      end_ = now + early_.grace;
      timeout_ = std::chrono::ceil<std::chrono::milliseconds>(end_ - start_);
    }
    return std::max(std::chrono::ceil<std::chrono::milliseconds>(end_ - now), {});
  }

  /// How long to wait before asking again. A slice that overruns counts only for its length.
  [[nodiscard]] std::chrono::milliseconds slice() const {
    const auto length = std::min(
        {remaining(), std::max(timeout_ / 8, std::chrono::milliseconds(100)), early_.interval});
    slice_end_ = clock::now() + length;
    return length;
  }

  /// Calls `wait(slice)` until it gives something true or the time is up, and returns that.
  template <class Wait>
  auto wait(Wait wait_for) const {
    while (true) {
      auto result = wait_for(slice());
      if (expired() || result) return result;
    }
  }

 private:
  // Keeps milliseconds::max(), the usual way to say "never", from overflowing the clock.
  static constexpr std::chrono::milliseconds longest = std::chrono::hours(24 * 365 * 10);

  clock::time_point start_ = clock::now();
  mutable std::chrono::milliseconds timeout_;
  mutable clock::time_point end_;
  mutable clock::time_point slice_end_ = clock::time_point::max();
  mutable bool is_cut_short_ = false;
  early_end early_;
};

/// How a wait passes the time between looks. It spins, then yields, and then sleeps for a sixteenth
/// of the time waited so far, which bounds the added latency.
struct backoff {
  std::chrono::nanoseconds spin_until{};
  std::chrono::nanoseconds yield_until = std::chrono::microseconds(200);
  std::chrono::nanoseconds shortest_sleep{};
  std::chrono::nanoseconds longest_sleep = std::chrono::milliseconds(5);
};

/// For looking at something outside this process. A thousand waiting ranks must not flood a file
/// server or a host.
inline constexpr backoff remote_backoff{.yield_until = {},
                                        .shortest_sleep = std::chrono::milliseconds(1),
                                        .longest_sleep = std::chrono::milliseconds(250)};

/// Calls `done` until it returns true, or returns false after `timeout`.
[[gnu::noinline]] inline bool poll_until(std::chrono::milliseconds timeout,
                                         function_ref<bool()> done, const backoff& pace = {}) {
  // Reading the clock costs more than a look at shared memory.
  const auto look = [&](bool spins) {
    for (int looks = spins ? 64 : 1; looks > 0; --looks) {
      if (done()) return true;
    }
    return false;
  };
  if (look(pace.spin_until.count() != 0)) return true;
  const auto start = deadline::clock::now();
  return deadline(timeout).wait([&](std::chrono::milliseconds slice) {
    const auto end = deadline::clock::now() + slice;
    for (auto now = end - slice; now < end; now = deadline::clock::now()) {
      const auto waited = now - start;
      if (waited >= pace.yield_until) {
        const auto sleep = std::clamp(waited / 16, pace.shortest_sleep, pace.longest_sleep);
        std::this_thread::sleep_for(std::min(sleep, end - now));
      } else if (waited >= pace.spin_until) {
        std::this_thread::yield();
      }
      if (look(waited < pace.spin_until)) return true;
    }
    return false;
  });
}

}  // namespace SPANCL_NAMESPACE::detail
