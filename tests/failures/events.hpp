#pragma once

// How a rank's process talks to job.py. Every line of output is an event, the time and some text.

#include <spancl/spancl.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace test {

inline void tell(const char* event, std::string text = "") {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::replace(text.begin(), text.end(), '\n', '\t');
  std::printf("%s %f %s\n", event, now.count(), text.c_str());
  std::fflush(stdout);
}

inline void tell_error(const spancl::error& failure) {
  const auto* backend = dynamic_cast<const spancl::backend_error*>(&failure);
  const bool is_timeout = dynamic_cast<const spancl::timeout_error*>(&failure) != nullptr;
  const bool is_mismatch = dynamic_cast<const spancl::mismatch_error*>(&failure) != nullptr;
  const std::string kind = backend != nullptr ? "backend_error " + std::to_string(backend->code())
                           : is_timeout       ? "timeout_error"
                           : is_mismatch      ? "mismatch_error"
                                              : "other";
  tell("error", kind + ": " + failure.what());
}

inline void verify(bool is_right) {
  if (!is_right) tell("wrong");
}

/// Waits for all ranks, outside the library.
inline void meet() {
  tell("meet");
  static_cast<void>(std::getchar());
}

inline void run_script(void (*script)()) {
  meet();  // loading may be slow on a busy machine, and must not count against the timeout
  try {
    script();
    tell("finished");
  } catch (const spancl::error& failure) {
    tell_error(failure);
  } catch (const std::logic_error& failure) {
    tell("threw", failure.what());
  }
}

}  // namespace test
