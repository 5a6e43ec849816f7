#pragma once

// Writes that fail without a signal, which would end the user's process.

#include <spancl/core/detail/text.hpp>

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// `pwrite`, or without an offset `write`. A broken pipe or the limit on a file's size is only an
/// error.
inline ssize_t write_quietly(int file, std::string_view bytes, off_t offset = -1) {
  sigset_t signals;
  sigset_t before;
  ::sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) ::sigaddset(&signals, signal);
  ::pthread_sigmask(SIG_BLOCK, &signals, &before);
  sigset_t of_the_program;
  ::sigpending(&of_the_program);
  const ssize_t count = offset < 0 ? ::write(file, bytes.data(), bytes.size())
                                   : ::pwrite(file, bytes.data(), bytes.size(), offset);
  const int code = errno;
  const int raised = offset < 0 && code != EFBIG ? SIGPIPE : SIGXFSZ;
  if (count != std::ssize(bytes) && ::sigismember(&of_the_program, raised) == 0) {
    ::sigemptyset(&signals);
    ::sigaddset(&signals, raised);
    const timespec no_wait{};
    ::sigtimedwait(&signals, nullptr, &no_wait);
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = code;
  return count;
}

/// Prints on standard error. It is one write, so that the lines of several processes do not mix.
inline void print_report(std::string_view text) {
  write_quietly(STDERR_FILENO, concat("spancl: ", text, "\n"));
}

}  // namespace SPANCL_NAMESPACE::detail
