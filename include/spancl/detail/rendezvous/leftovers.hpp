#pragma once

// Clearing what checked mode has left in the store, also after ranks have stopped at different
// calls.

#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/rendezvous/store_round.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

inline std::string round_key(const std::string& key, std::uint64_t number) {
  return concat(key, "/round/", number);
}

/// How far one rank has come.
struct posted_counts {
  struct one_way {
    std::string key;  ///< Of its transfers, without their numbers. Both ends have the same.
    std::uint64_t count = 0;

    static void fields(auto& self, auto visit) { visit(self.key, self.count); }
  };

  std::uint64_t rounds = 0;
  std::vector<one_way> transfers;

  static void fields(auto& self, auto visit) { visit(self.rounds, self.transfers); }
};

/// The last rank to leave erases the last result, and what only some ranks have posted.
inline void leave_comparisons(store& shared, const std::string& key, int rank, int size,
                              const posted_counts& own, bool has_failed) {
  const store_round end(shared, round_key(key, 0), size);
  // Ranks that close in good order are at the same round, and need not say which.
  const std::string irregular = concat(key, "/irregular");
  if (has_failed || !own.transfers.empty()) {
    end.post(rank, encode(own));
    shared.set(irregular, "");
  }
  if (!end.arrive()) return;
  if (!shared.get(irregular, {})) {
    store_round(shared, round_key(key, own.rounds), size).erase_result();
    end.erase_result();
    return;
  }
  shared.erase(irregular);
  std::uint64_t fewest = own.rounds;
  std::uint64_t most = own.rounds;
  std::map<std::string, std::pair<std::uint64_t, std::uint64_t>> ends;
  for (const auto& entry : end.read(end.all_ranks())) {
    const auto counts = entry ? decode<posted_counts>(*entry) : own;
    fewest = std::min(fewest, counts.rounds);
    most = std::max(most, counts.rounds);
    for (const auto& [pair, count] : counts.transfers) ends[pair] = {ends[pair].second, count};
  }
  // A round that timed out has kept the result of the one before.
  for (auto number = std::max<std::uint64_t>(fewest, 2) - 1; number <= most; ++number)
    store_round(shared, round_key(key, number), size).erase_all();
  for (const auto& [pair, counts] : ends) {
    const auto [matched, posted] = std::minmax(counts.first, counts.second);
    for (auto number = matched + 1; number <= posted; ++number)
      store_round(shared, concat(pair, number), 2).erase_all();
  }
  end.erase_all();
}

}  // namespace SPANCL_NAMESPACE::detail
