#pragma once

#include <spancl/core/detail/macros.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace SPANCL_NAMESPACE::detail {

/// Where a communicator's thread is.
enum class activity : std::uint32_t {
  none,
  launching,  // inside NCCL or MPI, with no deadline
  waiting,    // in a wait of the library's, which has one
};

/// What a communicator's thread is doing, and which of its calls have finished. It is kept for the
/// watchdog, so any thread may read. Calls are counted as the history counts them.
class progress_record {
 public:
  [[nodiscard, SPANCL_DETAIL_INLINE]] activity doing() const noexcept {
    return doing_.load(relaxed);
  }
  /// How many calls are known to have finished.
  [[nodiscard]] std::uint64_t confirmed() const noexcept { return confirmed_; }
  /// The oldest call that is known not to have, counted from 1; or 0.
  [[nodiscard]] std::uint64_t unfinished() const noexcept { return unfinished_; }
  /// False if that call is known to wait for earlier work on its stream.
  [[nodiscard]] bool has_started() const noexcept { return has_started_; }
  /// A wait then says nothing of the calls on the other streams.
  [[nodiscard]] bool has_several_streams() const noexcept { return has_several_streams_; }
  /// The limit that the present wait has in place of the timeout, or 0.
  [[nodiscard]] std::chrono::milliseconds own_limit() const noexcept { return own_limit_; }

  /// Of the last transfer, or call on the slow path; at first, the thread that made this.
  [[nodiscard]] std::thread::id last_caller() const noexcept { return last_caller_; }

  void note_caller() noexcept { last_caller_.store(std::this_thread::get_id(), relaxed); }

  /// False if another thread is inside a call. The fast path only says that it is `launching`.
  [[nodiscard]] bool take_turn() noexcept {
    std::thread::id holder;
    if (!holder_.compare_exchange_strong(holder, std::this_thread::get_id())) {
      return holder == std::this_thread::get_id() && ++turns_ != 0;
    }
    turns_ = 1;
    note_caller();
    if (doing() != activity::launching) return true;
    end_turn();
    return false;
  }

  void end_turn() noexcept {
    if (--turns_ == 0) holder_ = std::thread::id();
  }

  [[SPANCL_DETAIL_INLINE]] void begin(activity now) noexcept { doing_.store(now, relaxed); }
  void confirm(std::uint64_t calls) noexcept { confirmed_.store(calls, relaxed); }
  void note_unfinished(std::uint64_t oldest, bool has_started = true) noexcept {
    has_started_ = has_started;
    unfinished_ = oldest;
  }
  void note_another_stream() noexcept { has_several_streams_.store(true, relaxed); }
  void limit_waits(std::chrono::milliseconds limit) noexcept { own_limit_ = limit; }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;

  std::atomic<activity> doing_ = activity::none;
  std::atomic<std::thread::id> holder_;
  std::atomic<std::thread::id> last_caller_ = std::this_thread::get_id();
  int turns_ = 0;  // of the holder, whose calls may nest
  std::atomic<bool> has_several_streams_ = false;
  std::atomic<bool> has_started_ = true;
  std::atomic<std::uint64_t> confirmed_ = 0;
  std::atomic<std::uint64_t> unfinished_ = 0;
  std::atomic<std::chrono::milliseconds> own_limit_{};
};

/// The fast path's `activity_scope`, which knows that the thread was doing nothing.
class launch_scope {
 public:
  [[SPANCL_DETAIL_INLINE]] explicit launch_scope(progress_record& progress) : progress_(progress) {
    progress.begin(activity::launching);
  }
  launch_scope(const launch_scope&) = delete;
  launch_scope& operator=(const launch_scope&) = delete;
  [[SPANCL_DETAIL_INLINE]] ~launch_scope() { progress_.begin(activity::none); }

 private:
  progress_record& progress_;
};

/// Says for a scope what the communicator's thread is doing.
class activity_scope {
 public:
  activity_scope(progress_record& progress, activity now)
      : progress_(progress), before_(progress.doing()) {
    progress.begin(now);
  }
  activity_scope(const activity_scope&) = delete;
  activity_scope& operator=(const activity_scope&) = delete;
  ~activity_scope() { progress_.begin(before_); }

 private:
  progress_record& progress_;
  activity before_;
};

}  // namespace SPANCL_NAMESPACE::detail
