#pragma once

#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/core/error.hpp>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace test {

/// A user's own store, which counts what it is asked and can be made to fail.
class watched_store final : public spancl::store {
 public:
  void set(std::string_view key, std::string_view value) override {
    if (is_full && !value.empty()) throw spancl::backend_error("no room", ENOSPC);
    count(key, true);
    inner_.set(key, value);
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    require_alive();
    ++requests;
    std::optional<std::string> value = inner_.get(key, wait);
    if (!value && wait.count() != 0) ++fruitless_waits;
    return value;
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    count(key, true);
    return inner_.add(key, amount);
  }

  void erase(std::string_view key) override {
    count(key, false);
    inner_.erase(key);
  }

  std::vector<std::optional<std::string>> get_many(std::span<const std::string> names) override {
    holds_up_batches.wait(true);
    return store::get_many(names);
  }

  [[nodiscard]] std::set<std::string> keys() {
    const std::lock_guard lock(mutex_);
    return keys_;
  }

  std::atomic<int> requests = 0;
  std::atomic<int> fruitless_waits = 0;  // of those; a slower run has more
  std::atomic<bool> is_dead = false;
  std::atomic<bool> is_full = false;
  std::atomic<bool> holds_up_batches = false;

 private:
  void require_alive() const {
    if (is_dead) throw spancl::backend_error("connection reset");
  }

  void count(std::string_view key, bool exists) {
    require_alive();
    ++requests;
    const std::lock_guard lock(mutex_);
    if (exists) {
      keys_.emplace(key);
    } else {
      keys_.erase(std::string(key));
    }
  }

  spancl::memory_store inner_;
  std::mutex mutex_;
  std::set<std::string> keys_;
};

}  // namespace test
