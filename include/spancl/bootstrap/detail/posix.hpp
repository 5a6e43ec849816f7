#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// How long a store may take over something that should be immediate.
inline constexpr std::chrono::milliseconds store_patience{4000};

/// Owns a file descriptor.
class descriptor {
 public:
  descriptor() = default;
  explicit descriptor(int number) : number_(number) {}
  descriptor(const descriptor&) = delete;
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(const descriptor&) = delete;
  descriptor& operator=(descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

inline std::string describe_errno(int code) { return std::generic_category().message(code); }

/// Throws for the system call that has just failed.
[[noreturn]] inline void throw_errno(std::string_view action, std::string_view object = {}) {
  const int code = errno;
  throw backend_error(concat(action, object, ": ", describe_errno(code)), code);
}

/// Sleeps before another look at something outside this process, for an eighth of the time waited
/// so far. A thousand waiting ranks must not flood a file server or a host.
inline void back_off(const deadline& limit, deadline::clock::time_point start) {
  using duration = deadline::clock::duration;
  const auto now = deadline::clock::now();
  const duration nap = std::clamp<duration>((now - start) / 8, std::chrono::milliseconds(1),
                                            std::chrono::milliseconds(250));
  std::this_thread::sleep_for(std::min(nap, limit.end() - now));
}

/// Calls `attempt` until it returns true, or returns false at the deadline.
template <class Attempt>
bool retry_until(const deadline& limit, Attempt attempt) {
  const auto start = deadline::clock::now();
  while (!attempt()) {
    if (limit.expired()) return false;
    back_off(limit, start);
  }
  return true;
}

}  // namespace SPANCL_NAMESPACE::detail
