#pragma once

#include <spancl/core/store.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::bases {

/// Passes every request on to another store. A public store can so keep its cold code out of its
/// header.
class forwarding_store : public store {
 public:
  void set(std::string_view key, std::string_view value) override { target()->set(key, value); }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    return target()->get(key, wait);
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    return target()->add(key, amount);
  }

  void erase(std::string_view key) override { target()->erase(key); }

  std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) override {
    return target()->get_many(keys);
  }

  void set_many(std::span<const std::pair<std::string, std::string>> entries) override {
    target()->set_many(entries);
  }

  void erase_many(std::span<const std::string> keys) override { target()->erase_many(keys); }

  void allow_pauses(std::chrono::milliseconds longest) noexcept override {
    target()->allow_pauses(longest);
  }

  void linger(std::chrono::milliseconds limit) noexcept override { target()->linger(limit); }

 private:
  virtual std::shared_ptr<store> target() = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::bases
