#pragma once

// The one place that opens the descriptors which the library keeps. They live in the user's
// process, whose standard streams and children must not notice them.

#include <spancl/core/detail/function_ref.hpp>

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <mutex>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Owns a file descriptor that is none of the standard three. In a forked child it is closed, and
/// this object is empty.
class descriptor {
 public:
  descriptor() = default;

  /// `open` makes one with the close-on-exec flag, or returns -1. Its `errno` is kept.
  explicit descriptor(function_ref<int()> open) {
    registry& all = registry::get();
    const std::lock_guard lock(all.mutex);
    // Moving it away afterwards would give another thread's `printf` a moment to write to it. These
    // fail every read and write, as a closed one does.
    std::array<int, 3> placeholders{};
    int standard = 0;
    for (int& one : placeholders)
      one = ::fcntl(standard++, F_GETFD) < 0 ? ::open("/", O_PATH | O_CLOEXEC) : -1;
    number_ = open();
    const int code = errno;
    for (const int one : placeholders) {
      if (one >= 0) ::close(one);
    }
    all.set_owner(number_, this);
    errno = code;
  }

  descriptor(const descriptor&) = delete;
  descriptor(descriptor&& other) noexcept { *this = std::move(other); }
  descriptor& operator=(const descriptor&) = delete;
  descriptor& operator=(descriptor&& other) noexcept {
    registry& all = registry::get();
    const std::lock_guard lock(all.mutex);
    std::swap(number_, other.number_);
    all.set_owner(number_, this);
    all.set_owner(other.number_, &other);
    return *this;
  }

  ~descriptor() {
    if (!*this) return;
    registry& all = registry::get();
    const std::lock_guard lock(all.mutex);
    all.set_owner(number_, nullptr);
    ::close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  /// A child that kept them would hold a dead rank's port, connections and file locks.
  struct registry {
    std::mutex mutex;
    std::vector<descriptor*> owners;  // by number

    /// It is never destroyed, since the store's server works while the process exits.
    static registry& get() {
      static registry* const one = [] {
        ::pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                         [] { get().enter_child(); });
        return new registry;
      }();
      return *one;
    }

    void set_owner(int number, descriptor* owner) {
      if (number < 0) return;
      const auto index = static_cast<std::size_t>(number);
      if (index >= owners.size()) owners.resize(index + 1);
      owners[index] = owner;
    }

    void enter_child() {
      for (descriptor* const owner : owners) {
        if (owner != nullptr) ::close(std::exchange(owner->number_, -1));
      }
      owners.clear();
      mutex.unlock();
    }
  };

  int number_ = -1;
};

}  // namespace SPANCL_NAMESPACE::detail
