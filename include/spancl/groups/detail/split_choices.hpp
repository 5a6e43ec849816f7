#pragma once

// What the ranks of a split tell each other through its parent, which need not have a store.

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/detail/rendezvous/terms.hpp>
#include <spancl/groups/detail/group_plan.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// As much as the staging memory is sure to hold for each rank. Growing it might wait for a kernel
/// of another rank in this process.
struct split_choice {
  int color = 0;
  int key = 0;
  std::uint32_t division = 0;  // a hash, and so is the next
  std::uint32_t terms = 0;     // or `has_failed`

  static constexpr std::uint32_t has_failed = 0;
};

/// Every rank's `own`, which has the size of a `split_choice`.
template <class Value>
std::vector<Value> gather_as(pair_gatherer gather, const Value& own) {
  using words = std::array<std::int64_t, 2>;
  const auto [first, second] = std::bit_cast<words>(own);
  const std::vector<std::int64_t> all = gather(first, second);
  std::vector<Value> values(all.size() / 2);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = std::bit_cast<Value>(words{all[2 * i], all[(2 * i) + 1]});
  return values;
}

inline std::uint32_t hash_of(const term_list& terms) {
  return static_cast<std::uint32_t>(stable_hash(encode(terms))) | 1U;
}

/// The terms of `ranks` in full, for when their hashes have differed. All ranks call it.
inline std::vector<rank_terms> gather_terms(pair_gatherer gather, const term_list& own,
                                            const std::vector<int>& ranks) {
  std::string text = encode(own);
  const std::vector<std::int64_t> lengths = gather(std::ssize(text), 0);
  const auto longest = static_cast<std::size_t>(*std::max_element(lengths.begin(), lengths.end()));
  text.resize(longest);
  std::vector<std::string> texts(lengths.size() / 2);
  for (std::size_t at = 0; at < longest; at += sizeof(split_choice)) {
    std::array<char, sizeof(split_choice)> part{};
    text.copy(part.data(), part.size(), at);
    std::size_t rank = 0;
    for (const auto& one : gather_as(gather, part)) texts[rank++].append(one.data(), one.size());
  }
  std::vector<rank_terms> all;
  all.reserve(ranks.size());
  for (const int rank : ranks)
    all.push_back({rank, decode<term_list>(texts[static_cast<std::size_t>(rank)])});
  return all;
}

}  // namespace SPANCL_NAMESPACE::detail
