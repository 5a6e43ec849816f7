#pragma once

#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/deadline.hpp>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE {

void memory_store::set(std::string_view key, std::string_view value) {
  const std::lock_guard lock(mutex_);
  values_[std::string(key)] = value;
  for (auto [waiter, end] = waiters_.equal_range(key); waiter != end; ++waiter) {
    waiter->second->notify_one();
  }
}

std::optional<std::string> memory_store::get(std::string_view key, std::chrono::milliseconds wait) {
  const detail::deadline limit(wait);
  std::unique_lock lock(mutex_);
  if (wait.count() > 0 && !values_.contains(key)) {
    std::condition_variable changed;
    const auto entry = waiters_.emplace(key, &changed);
    changed.wait_for(lock, limit.remaining(), [&] { return values_.contains(key); });
    waiters_.erase(entry);
  }
  const auto found = values_.find(key);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

std::int64_t memory_store::add(std::string_view key, std::int64_t amount) {
  const std::lock_guard lock(mutex_);
  return detail::add_to_counter(values_[std::string(key)], amount);
}

void memory_store::erase(std::string_view key) {
  const std::lock_guard lock(mutex_);
  values_.erase(std::string(key));
}

}  // namespace SPANCL_NAMESPACE
