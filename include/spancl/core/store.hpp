#pragma once

#include <spancl/core/detail/shared_object.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// A key-value store that all ranks of a job can reach. It carries NCCL's id at start-up, and
/// whatever else needs other ranks' state. Derive from it to use a store of your own.
///
/// Keys and values are arbitrary bytes. Several threads may call at once, and a thread waiting in
/// `get` must not hold up the others. A store that cannot be reached throws `backend_error`; one
/// that is full gives that the code `ENOSPC`.
class store {
 public:
  store() { detail::keep_this_code_loaded(); }
  store(const store&) = delete;
  store& operator=(const store&) = delete;
  virtual ~store() = default;

  /// Stores `value` under `key`, replacing what was there.
  virtual void set(std::string_view key, std::string_view value) = 0;

  /// The value that `set` stored under `key`, waiting up to `wait` for one to appear.
  virtual std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) = 0;

  /// Atomically adds to the counter `key`, which starts at 0, and returns its new value.
  /// The library never passes a counter's key to `set` or `get`.
  virtual std::int64_t add(std::string_view key, std::int64_t amount) = 0;

  /// Removes a value or a counter, if it exists.
  virtual void erase(std::string_view key) = 0;

  /// Called when a job starts to use the store, with the job's timeout. A store that would give up
  /// on a silent server sooner should now wait that long, since the server may only be paused.
  virtual void allow_pauses(std::chrono::milliseconds /*longest*/) noexcept {}

  /// Called when this process's last communicator lets go of the store. A store that this process
  /// serves to others waits here, for at most the given time, until they have finished with it.
  virtual void linger(std::chrono::milliseconds /*limit*/) noexcept {}

  // One rank reads and erases an entry for each of the others. A store across a network should
  // override these three with few round trips. They need not be atomic.

  /// What `get` without a wait gives for each key, in their order.
  virtual std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) {
    std::vector<std::optional<std::string>> values;
    values.reserve(keys.size());
    for (const std::string& key : keys) values.push_back(get(key, {}));
    return values;
  }

  /// `set` for each pair of a key and a value, in their order.
  virtual void set_many(std::span<const std::pair<std::string, std::string>> entries) {
    for (const auto& [key, value] : entries) set(key, value);
  }

  /// `erase` for each key.
  virtual void erase_many(std::span<const std::string> keys) {
    for (const std::string& key : keys) erase(key);
  }
};

}  // namespace SPANCL_NAMESPACE
