#pragma once

#include <spancl/core/store.hpp>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE {

/// A store for ranks that are threads of one process.
class memory_store final : public store {
 public:
  SPANCL_DETAIL_ENTRY void set(std::string_view key, std::string_view value) override;
  SPANCL_DETAIL_ENTRY std::optional<std::string> get(std::string_view key,
                                                     std::chrono::milliseconds wait) override;
  SPANCL_DETAIL_ENTRY std::int64_t add(std::string_view key, std::int64_t amount) override;
  SPANCL_DETAIL_ENTRY void erase(std::string_view key) override;

 private:
  std::mutex mutex_;
  std::map<std::string, std::string, std::less<>> values_;
  // By key, so that a `set` wakes only the threads that it concerns.
  std::multimap<std::string_view, std::condition_variable*> waiters_;
};

}  // namespace SPANCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/memory_store.ipp>
#endif
