#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/descriptor.hpp>
#include <spancl/core/detail/process_name.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string>
#include <string_view>
#include <system_error>

namespace SPANCL_NAMESPACE::detail {

/// How long a store may take over something that should be immediate.
inline constexpr std::chrono::milliseconds store_timeout{4000};

/// Raises the soft limit on open files to the hard one, as NCCL does. False if it is there already.
inline bool raise_descriptor_limit() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur == files.rlim_max) return false;
  files.rlim_cur = files.rlim_max;
  return ::setrlimit(RLIMIT_NOFILE, &files) == 0;
}

/// The same in every shared object of this process, and different in any other that is running.
inline std::string process_id() {
  struct stat pid_namespace{};
  ::stat("/proc/self/ns/pid", &pid_namespace);
  return digest(concat(host_name(), " ", pid_namespace.st_ino, " ", ::getpid()));
}

inline std::string describe_errno(int code) { return std::generic_category().message(code); }

/// Throws for the system call that has just failed.
[[noreturn]] inline void throw_errno(std::string_view action, std::string_view object = {}) {
  const int code = errno;
  throw backend_error(concat(action, object, ": ", describe_errno(code)), code);
}

}  // namespace SPANCL_NAMESPACE::detail
