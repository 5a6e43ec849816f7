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

/// A key-value store that all ranks of a job can reach. Derive from it to use a store of your own.
///
/// It carries NCCL's id at start-up. Later it lets the watchdog name a late rank, and on the GPU
/// backend it serves checked mode, `new_group` and `shrink`.
///
/// Keys and values are arbitrary bytes. Several threads may call at once, and a thread that waits
/// in `get` must not hold up the others. A store that cannot be reached throws `backend_error`, and
/// one that is full throws it with the code `ENOSPC`.
class store {
 public:
  store() { detail::keep_this_code_loaded(); }
  store(const store&) = delete;
  store& operator=(const store&) = delete;
  virtual ~store() = default;

  /// Stores `value` under `key`, replacing what was there.
  virtual void set(std::string_view key, std::string_view value) = 0;

  /// Returns the value that `set` stored under `key`, or nothing if none appears within `wait`.
  virtual std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) = 0;

  /// Atomically adds `amount` to the counter `key`, which starts at 0, and returns its new value.
  /// The library never passes a counter's key to `set` or `get`.
  virtual std::int64_t add(std::string_view key, std::int64_t amount) = 0;

  /// Removes a value or a counter, if it exists.
  virtual void erase(std::string_view key) = 0;

  /// Is called with the job's timeout when a job starts to use the store. A store that would give
  /// up on a silent server sooner should now wait that long, since the server may only be paused.
  virtual void allow_pauses(std::chrono::milliseconds /*longest*/) noexcept {}

  /// Is called when this process's last communicator lets go of the store. A store that this
  /// process serves to others waits here, for at most the given time, until they have finished with
  /// it.
  virtual void linger(std::chrono::milliseconds /*limit*/) noexcept {}

  /// Returns the value of each key, in their order, without waiting for any.
  ///
  /// In a large job one rank reads, writes and erases an entry for each of the others. So a store
  /// across a network should override this, `set_many` and `erase_many` with versions that take few
  /// round trips. They need not be atomic.
  virtual std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) {
    std::vector<std::optional<std::string>> values;
    values.reserve(keys.size());
    for (const std::string& key : keys) values.push_back(get(key, {}));
    return values;
  }

  /// Stores each value under its key, in their order.
  virtual void set_many(std::span<const std::pair<std::string, std::string>> entries) {
    for (const auto& [key, value] : entries) set(key, value);
  }

  /// Removes each of the keys.
  virtual void erase_many(std::span<const std::string> keys) {
    for (const std::string& key : keys) erase(key);
  }
};

}  // namespace SPANCL_NAMESPACE
