#pragma once

#include <spancl/core/detail/macros.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// How another thread has failed a communicator, until its own thread has noticed.
enum class interruption : std::uint8_t {
  none,
  abort,
  mismatch,
  desertion,  // it waits for a rank that has left or failed
};

/// Whether a communicator takes calls, and whether they may take the fast path. Any thread may ask,
/// and may fail it.
class health_record {
 public:
  /// Zero while calls may take the fast path.
  [[nodiscard, SPANCL_DETAIL_INLINE]] unsigned flags() const noexcept {
    return flags_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_usable() const noexcept { return (flags_ & (failed | suspended)) == 0; }
  [[nodiscard]] bool has_failed() const noexcept { return (flags_ & failed) != 0; }
  [[nodiscard]] bool is_suspended() const noexcept { return (flags_ & suspended) != 0; }
  [[nodiscard]] bool is_interrupted() const noexcept {
    return has_failed() && interruption_ != interruption::none;
  }

  [[nodiscard]] interruption pending_interruption() const noexcept { return interruption_; }
  /// True if that was the first cause.
  [[nodiscard]] bool was_aborted() const noexcept { return (flags_ & aborted) != 0; }

  /// Is set for good by the first interruption.
  [[nodiscard]] const std::atomic<bool>& alarm() const noexcept { return alarm_; }

  /// Only once it has failed.
  [[nodiscard]] const std::string& cause() const noexcept { return cause_; }

  /// For a feature that has work to do at every call.
  void force_slow_path() noexcept { flags_ |= always_slow; }

  void set_suspended(bool value) noexcept { value ? flags_ |= suspended : flags_ &= ~suspended; }

  /// The first cause is the one that is kept.
  [[gnu::cold, gnu::noinline]] void fail(const std::string& cause,
                                         interruption how = interruption::none) {
    const std::lock_guard lock(mutex_);
    if (how == interruption::none || !has_failed()) interruption_ = how;
    if (!has_failed()) cause_ = cause;
    flags_ |= !has_failed() && how == interruption::abort ? failed | aborted : failed;
    if (how != interruption::none) alarm_ = true;
  }

  interruption take_interruption() noexcept { return interruption_.exchange(interruption::none); }

 private:
  static constexpr unsigned always_slow = 1;
  static constexpr unsigned suspended = 2;
  static constexpr unsigned failed = 4;
  static constexpr unsigned aborted = 8;

  std::atomic<unsigned> flags_ = 0;
  std::atomic<interruption> interruption_ = interruption::none;
  std::atomic<bool> alarm_ = false;
  std::mutex mutex_;
  std::string cause_;
};

}  // namespace SPANCL_NAMESPACE::detail
