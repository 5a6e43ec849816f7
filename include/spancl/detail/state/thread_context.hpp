#pragma once

#include <spancl/core/detail/macros.hpp>

#include <atomic>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

class open_batch;
class open_capture;

/// The `grouped` and `capture` calls that a thread is inside.
class thread_context {
 public:
  [[nodiscard]] open_batch* batch() const { return batch_; }
  [[nodiscard]] open_capture* capture() const { return capture_; }
  /// Not zero while either is open. The fast path tests only this.
  [[nodiscard, SPANCL_DETAIL_INLINE]] unsigned is_busy() const { return is_busy_; }

  /// Both return the one that was open before.
  open_batch* enter(open_batch* next) {
    is_busy_ = next != nullptr || capture_ != nullptr;
    return std::exchange(batch_, next);
  }

  open_capture* enter(open_capture* next) {
    is_busy_ = next != nullptr || batch_ != nullptr;
    return std::exchange(capture_, next);
  }

 private:
  unsigned is_busy_ = 0;
  open_batch* batch_ = nullptr;
  open_capture* capture_ = nullptr;
};

// Visible, so that a program and its shared objects normally have one copy.
[[gnu::visibility("default")]] inline constinit thread_local thread_context this_thread{};

/// What a communicator shares with all that descend from it.
///
/// A version script or `RTLD_LOCAL` gives a shared object a `this_thread` of its own. So an open
/// `grouped` or `capture` is also entered here, where code in any object can find it.
struct shared_context {
  std::atomic<unsigned> open_scopes = 0;  // on any thread; an interruption counts as one
  thread_context& (*of_this_thread)() = []() -> thread_context& { return this_thread; };
};

}  // namespace SPANCL_NAMESPACE::detail
