#pragma once

#include <spancl/core/detail/deadline.hpp>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Makes an exit with status 0 wait for a thread that was left behind, which holds `running` until
/// it ends. At `limit` the process goes on, and prints `complaint` if there is one.
inline void await_at_exit(std::weak_ptr<const void> running, const deadline& limit,
                          std::string complaint) {
  struct awaited {
    std::weak_ptr<const void> running;
    deadline limit;
    std::string complaint;
    pid_t process;  // a forked child lacks the thread
  };
  const auto wait = [](int status, void* data) {
    const std::unique_ptr<awaited> one(static_cast<awaited*>(data));
    if (status != 0 || one->process != ::getpid()) return;
    if (!poll_until(one->limit.remaining(), [&] { return one->running.expired(); }) &&
        !one->complaint.empty()) {
      static_cast<void>(std::fprintf(stderr, "spancl: %s\n", one->complaint.c_str()));
    }
  };
  std::unique_ptr<awaited> one(
      new awaited{std::move(running), limit, std::move(complaint), ::getpid()});
  if (::on_exit(wait, one.get()) == 0) static_cast<void>(one.release());
}

}  // namespace SPANCL_NAMESPACE::detail
