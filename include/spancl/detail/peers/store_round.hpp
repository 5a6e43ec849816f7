#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/store.hpp>

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Every rank posts an entry. One is elected to read them all and publish a result, which the
/// others read. So the traffic is linear in the number of ranks.
class store_round {
 public:
  store_round(store& shared, std::string key, int ranks)
      : store_(shared), key_(std::move(key) + "/"), ranks_(ranks) {}

  void post(int rank, std::string_view entry) const { store_.set(concat(key_, rank), entry); }

  /// True for the last of the ranks to call it.
  [[nodiscard]] bool arrive() const { return store_.add(key_ + "arrived", 1) == ranks_; }

  /// True for the first rank to call it.
  [[nodiscard]] bool elect() const { return store_.add(key_ + "elected", 1) == 1; }

  /// By rank, with nothing for one that has not posted by the deadline.
  [[nodiscard]] std::vector<std::optional<std::string>> read(const deadline& limit) const {
    std::vector<std::optional<std::string>> entries;
    entries.reserve(static_cast<std::size_t>(ranks_));
    for (int rank = 0; rank < ranks_; ++rank) {
      entries.push_back(store_.get(concat(key_, rank), limit.remaining()));
    }
    return entries;
  }

  void publish(std::string_view result) const { store_.set(key_ + "result", result); }

  [[nodiscard]] std::optional<std::string> result(std::chrono::milliseconds wait) const {
    return store_.get(key_ + "result", wait);
  }

  void erase_entries() const {
    for (int rank = 0; rank < ranks_; ++rank) store_.erase(concat(key_, rank));
  }

  void erase_result() const {
    for (const char* part : {"arrived", "elected", "result"}) store_.erase(key_ + part);
  }

 private:
  store& store_;
  std::string key_;
  int ranks_;
};

}  // namespace SPANCL_NAMESPACE::detail
