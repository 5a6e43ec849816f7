// What every part of the simulator needs from the process: settings, chance, threads and an end.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace sim {

/// Ends the process. This is the simulator's answer to undefined behaviour.
[[noreturn]] void die(const std::string& why);

/// Whether `die` has been called.
bool is_dying();

/// The result of a system call. A negative one ends the process.
int checked(int result, const char* call);

/// The process's one `State`. It is never destroyed, since threads may still use it during exit.
template <class State>
State& immortal() {
  static auto* const state = new State();
  return *state;
}

/// A variable's text, unless it is unset.
std::optional<std::string> variable(const char* name);

/// A text file's lines; none if it cannot be read.
std::vector<std::string> lines_of(const std::string& path);

/// One of the simulator's own variables. A value outside [least, most] ends the process.
long long setting(const char* name, long long fallback, long long least, long long most);

/// The next number below `limit` in the sequence that SPANCL_SIM_SEED selects. Needs the lock.
std::uint64_t seeded_below(std::uint64_t limit);

/// A number that no other process or run will pick.
std::uint64_t unique_number();

/// Folds `value` into `hash`.
std::uint64_t mix(std::uint64_t hash, std::uint64_t value);

/// Names the calling thread. Unlike a std::thread::id, it is never reused.
std::uint64_t this_thread();

/// Starts a detached thread that takes none of the program's signals.
void spawn(std::function<void()> body);

/// The value whose bytes are at any alignment.
template <class T>
T load(const char* bytes) {
  T value;
  std::memcpy(static_cast<void*>(&value), bytes, sizeof value);
  return value;
}

/// An address as text.
std::string hex(const void* address);

/// The objects behind one type of opaque handle. No handle is reused, so a stale one is caught.
template <class Handle, class Object>
class handle_table {
 public:
  Handle add(std::shared_ptr<Object> object) {
    last_ += spacing;
    return objects_.emplace(reinterpret_cast<Handle>(last_), std::move(object)).first->first;
  }

  std::shared_ptr<Object> at(Handle handle, const char* what) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) {
      die(std::string(what) + " " + hex(handle) + " was destroyed or never created");
    }
    return found->second;
  }

  void erase(Handle handle) { objects_.erase(handle); }

 private:
  static constexpr std::uintptr_t spacing = 16;
  std::uintptr_t last_ = spacing;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace sim
