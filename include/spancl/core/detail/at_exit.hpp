#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/shared_object.hpp>

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Makes an exit with status 0 wait for a thread that was left behind, which holds `running` until
/// it ends. At `limit` the process calls `running`, which may complain, and goes on.
inline void await_at_exit(std::weak_ptr<const std::function<void()>> running,
                          const deadline& limit) {
  struct awaited {
    std::weak_ptr<const std::function<void()>> running;
    deadline limit;
    pid_t process;  // a forked child lacks the thread
  };
  const auto wait = [](int status, void* data) {
    const std::unique_ptr<awaited> one(static_cast<awaited*>(data));
    if (status != 0 || one->process != ::getpid()) return;
    poll_until(one->limit.remaining(), [&] { return one->running.expired(); });
    if (const auto complain = one->running.lock()) (*complain)();
  };
  auto* const one = new awaited{std::move(running), limit, ::getpid()};
  if (::on_exit(wait, one) != 0) delete one;
}

/// For wrong data that no call is left to throw for: if the process would end with status 0, it
/// ends with 1. It also works during `exit`, and glibc still runs the remaining handlers.
inline void fail_at_exit() {
  static std::atomic<pid_t> failed = 0;  // a forked child inherits the handler
  if (failed.exchange(::getpid()) != 0) return;
  keep_this_code_loaded();
  ::on_exit(
      [](int status, void* /*data*/) {
        if (status == 0 && failed == ::getpid()) std::exit(EXIT_FAILURE);
      },
      nullptr);
}

/// Is called in `exit`, after the destructors of the program's static objects. It is hidden so that
/// unloading another shared object does not call it.
[[gnu::visibility("hidden")]] inline std::atomic<void (*)()> last_action = nullptr;

[[gnu::destructor, gnu::visibility("hidden")]] inline void run_last_action() {
  if (const auto action = last_action.exchange(nullptr)) action();
}

}  // namespace SPANCL_NAMESPACE::detail
