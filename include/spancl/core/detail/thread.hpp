#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/shared_object.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Threads that start within this scope inherit its mask, and so take none of the program's
/// signals.
class signals_blocked {
 public:
  signals_blocked() {
    sigset_t all;
    sigfillset(&all);
    // A thread's own fault would kill the process unseen by the program's crash handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Starts every thread of the library's. Throws `backend_error`, with the `errno`, if the system
/// has none to spare.
inline std::thread start_thread(std::function<void()> work) {
  keep_this_code_loaded();
  const signals_blocked inherited;
  try {
    return std::thread(std::move(work));
  } catch (const std::system_error& failure) {
    throw backend_error(concat("cannot start a thread: ", failure.what()), failure.code().value());
  }
}

/// Runs `work`, which may never return, on a thread of its own. Returns true if it finished in
/// time, and rethrows what it threw. Otherwise the thread is left behind, and runs `undo` if `work`
/// does end; so both must own all that they use.
inline bool finishes_in_time(const deadline& limit, std::function<void()> work,
                             std::function<void()> undo = {}) {
  struct task {
    std::function<void()> work;
    std::function<void()> undo;
    std::mutex mutex{};
    std::condition_variable ended{};
    std::exception_ptr failure{};
    bool is_done = false;
    bool is_abandoned = false;
  };
  const std::shared_ptr<task> shared(new task{std::move(work), std::move(undo)});
  std::thread worker = start_thread([shared] {
    const auto attempt = [&](const std::function<void()>& step) {
      try {
        if (step) step();
      } catch (...) {
        shared->failure = std::current_exception();
      }
    };
    attempt(shared->work);
    const std::lock_guard lock(shared->mutex);
    shared->is_done = true;
    shared->ended.notify_one();
    if (shared->is_abandoned) attempt(shared->undo);
  });

  std::unique_lock lock(shared->mutex);
  shared->is_abandoned = !limit.wait([&](std::chrono::milliseconds slice) {
    return shared->ended.wait_for(lock, slice, [&] { return shared->is_done; });
  });
  if (shared->is_abandoned) {
    worker.detach();
    return false;
  }
  lock.unlock();
  worker.join();
  if (shared->failure) std::rethrow_exception(shared->failure);
  return true;
}

}  // namespace SPANCL_NAMESPACE::detail
