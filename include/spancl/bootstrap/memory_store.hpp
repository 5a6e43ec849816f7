#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/store.hpp>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace spancl::inline v1 {

namespace detail {

/// The class behind `spancl::memory_store`.
template <class = deferred>
class basic_memory_store final : public store {
 public:
  void set(std::string_view key, std::string_view value) override {
    const std::lock_guard lock(mutex_);
    values_[std::string(key)] = value;
    for (auto [waiter, end] = waiters_.equal_range(key); waiter != end; ++waiter) {
      waiter->second->notify_one();
    }
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    const deadline limit(wait);
    std::unique_lock lock(mutex_);
    if (wait.count() > 0 && !values_.contains(key)) {
      std::condition_variable changed;
      const auto entry = waiters_.emplace(key, &changed);
      changed.wait_until(lock, limit.end(), [&] { return values_.contains(key); });
      waiters_.erase(entry);
    }
    const auto found = values_.find(key);
    if (found == values_.end()) return std::nullopt;
    return found->second;
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    const std::lock_guard lock(mutex_);
    return add_to_counter(values_[std::string(key)], amount);
  }

  void erase(std::string_view key) override {
    const std::lock_guard lock(mutex_);
    values_.erase(std::string(key));
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string, std::less<>> values_;
  // By key, so that a `set` wakes only the threads that it concerns.
  std::multimap<std::string_view, std::condition_variable*> waiters_;
};

}  // namespace detail

/// A store for ranks that are threads of one process.
using memory_store = detail::basic_memory_store<>;

}  // namespace spancl::inline v1
