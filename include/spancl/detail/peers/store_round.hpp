#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/store.hpp>

#include <chrono>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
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

  void post_for_all(std::string_view entry) const {
    for (int rank = 0; rank < ranks_; ++rank) post(rank, entry);
  }

  [[nodiscard]] std::optional<std::string> entry(int rank, std::chrono::milliseconds wait) const {
    return store_.get(concat(key_, rank), wait);
  }

  void erase_entry(int rank) const { store_.erase(concat(key_, rank)); }

  /// True for the last of the ranks to call it.
  [[nodiscard]] bool arrive() const { return store_.add(key_ + "arrived", 1) == ranks_; }

  /// True for the first rank to call it.
  [[nodiscard]] bool elect() const { return store_.add(key_ + "elected", 1) == 1; }

  /// The entries of `ranks`, with nothing for one that has not posted by the deadline.
  [[nodiscard]] std::vector<std::optional<std::string>> read(std::span<const int> ranks,
                                                             const deadline& limit) const {
    std::vector<std::optional<std::string>> entries;
    entries.reserve(ranks.size());
    for (const int rank : ranks) {
      entries.push_back(limit.wait([&](auto slice) { return entry(rank, slice); }));
    }
    return entries;
  }

  [[nodiscard]] std::vector<int> all_ranks() const {
    std::vector<int> ranks(static_cast<std::size_t>(ranks_));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  void publish(std::string_view result) const { store_.set(key_ + "result", result); }

  [[nodiscard]] std::optional<std::string> result(std::chrono::milliseconds wait) const {
    return store_.get(key_ + "result", wait);
  }

  void erase_entries() const {
    for (int rank = 0; rank < ranks_; ++rank) erase_entry(rank);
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
