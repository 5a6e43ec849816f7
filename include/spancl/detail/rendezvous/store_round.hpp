#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Every rank posts an entry. One is elected to read them all and publish a result, which the
/// others read. So the traffic is linear in the number of ranks, and nobody's round trips depend
/// on that number.
class store_round {
 public:
  store_round(store& shared, std::string_view key, int ranks)
      : store_(shared), key_(concat(key, "/")), ranks_(ranks) {}

  void post(int rank, std::string_view entry) const { store_.set(concat(key_, rank), entry); }

  void post_for_all(std::string_view entry) const {
    std::vector<std::pair<std::string, std::string>> entries;
    for (std::string& key : keys_of(all_ranks())) entries.emplace_back(std::move(key), entry);
    store_.set_many(entries);
  }

  [[nodiscard]] std::optional<std::string> entry(int rank, std::chrono::milliseconds wait) const {
    return store_.get(concat(key_, rank), wait);
  }

  void erase_entry(int rank) const { store_.erase(concat(key_, rank)); }

  /// True for the last of the ranks to call it, if `lost` of them never will.
  [[nodiscard]] bool arrive(int lost = 0) const {
    return store_.add(concat(key_, "arrived"), 1) >= ranks_ - lost;
  }

  /// True for the first rank to call it.
  [[nodiscard]] bool elect() const { return store_.add(concat(key_, "elected"), 1) == 1; }

  /// The entries of `ranks`, with nothing for one that has not posted by the deadline.
  [[nodiscard]] std::vector<std::optional<std::string>> read(
      std::span<const int> ranks, const deadline& limit = deadline({})) const {
    const std::vector<std::string> keys = keys_of(ranks);
    std::vector<std::optional<std::string>> entries(keys.size());
    // Waiting for each in turn would take a round trip for each. The pauses double instead.
    for (std::chrono::milliseconds pause(1);; pause *= 2) {
      const bool is_last_look = limit.expired();
      std::vector<std::string> missing;
      for (std::size_t i = 0; i < keys.size(); ++i) {
        if (!entries[i]) missing.push_back(keys[i]);
      }
      if (missing.empty()) return entries;
      std::vector<std::optional<std::string>> found = store_.get_many(missing);
      std::size_t next = 0;
      for (std::optional<std::string>& one : entries) {
        if (!one) one = std::move(found.at(next++));
      }
      if (is_last_look || std::count(entries.begin(), entries.end(), std::nullopt) == 0) {
        return entries;
      }
      pause = std::min(pause, limit.slice());
      std::this_thread::sleep_for(pause);
    }
  }

  [[nodiscard]] std::vector<int> all_ranks() const {
    std::vector<int> ranks(static_cast<std::size_t>(ranks_));
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  void publish(std::string_view result) const { store_.set(concat(key_, "result"), result); }

  [[nodiscard]] std::optional<std::string> result(std::chrono::milliseconds wait) const {
    return store_.get(concat(key_, "result"), wait);
  }

  /// For a result that may end each process, one of which may serve the store. Waits a moment for
  /// the others to have read it too.
  void wait_for_readers() const {
    const std::array keys{concat(key_, "read"), concat(key_, "all_read"), concat(key_, "gone")};
    try {
      if (store_.add(keys[0], 1) == ranks_) {
        store_.set(keys[1], "");
      } else {
        store_.get(keys[1], std::chrono::seconds(2));
      }
      if (store_.add(keys[2], 1) == ranks_) store_.erase_many(keys);
    } catch (const backend_error&) {  // the result matters more
    }
  }

  void erase_entries() const { store_.erase_many(keys_of(all_ranks())); }

  void erase_result() const {
    store_.erase_many(
        std::array{concat(key_, "arrived"), concat(key_, "elected"), concat(key_, "result")});
  }

  void erase_all() const {
    erase_entries();
    erase_result();
  }

 private:
  [[nodiscard]] std::vector<std::string> keys_of(std::span<const int> ranks) const {
    std::vector<std::string> keys;
    keys.reserve(ranks.size());
    for (const int rank : ranks) keys.push_back(concat(key_, rank));
    return keys;
  }

  store& store_;
  std::string key_;
  int ranks_;
};

}  // namespace SPANCL_NAMESPACE::detail
