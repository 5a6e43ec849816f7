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

struct last_action {
  std::function<void()> run;
  last_action* next;
};

inline std::atomic<last_action*> last_actions = nullptr;

/// Runs `action` in `exit`, after the destructors of the program's static objects.
inline void at_very_end(std::function<void()> action) {
  auto* const added = new last_action{std::move(action), nullptr};
  added->next = last_actions.exchange(added);
}

[[gnu::destructor]] inline void run_last_actions() {
  for (last_action* next = last_actions.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<last_action> one(next);
    next = one->next;
    one->run();
  }
}

}  // namespace SPANCL_NAMESPACE::detail
