#pragma once

#include <spancl/core/detail/shared_object.hpp>

#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace SPANCL_NAMESPACE::detail {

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

}  // namespace SPANCL_NAMESPACE::detail
