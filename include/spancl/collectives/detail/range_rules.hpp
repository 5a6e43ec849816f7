#pragma once

// The checks on a range of buffers, and on a list of ranks.

#include <spancl/collectives/detail/argument_rules.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The result is valid until the communicator's next call.
template <class Byte, class Range>
listed_blocks<Byte> require_list(communicator_state& state, const call& c, Range& range) {
  require_entries(state, c, std::is_const_v<Byte> ? "the range of inputs" : "the range of outputs",
                  static_cast<std::size_t>(std::size(range)));
  const std::span<block<Byte>> blocks = state.lists.blocks<Byte>();
  auto next = std::begin(range);
  for (block<Byte>& one : blocks) one = block_of<Byte>(*next++);
  return {blocks.data()};
}

inline void require_own_item(communicator_state& state, const call& c, const char* role,
                             std::size_t actual, std::size_t expected) {
  require_count(state, c, role, actual, "this rank's buffer in the range has", expected);
}

template <class Range>
std::size_t total_of(Range& range) {
  std::size_t total = 0;
  for (auto&& one : range) total += detail::input_of(one).count;
  return total;
}

template <class Byte>
count_sums sums_of(const communicator_state& state, listed_blocks<Byte> blocks) {
  count_sums sums;
  for (int rank = 0; rank < state.size; ++rank) sums.add(rank, blocks[rank].count);
  return sums;
}

/// The balance of a call that moves `own` elements between this rank and the root, which has `all`.
inline std::uint64_t rooted_balance(const communicator_state& state, const call& c, std::size_t own,
                                    count_sums all) {
  const auto part = count_sums::of(c.root, own);
  if (state.rank != c.root) all = {};
  return c.kind == operation::gather_v ? balance_of(state.rank, part, all)
                                       : balance_of(state.rank, all, part);
}

/// Requires that no output overlaps another buffer. Inputs may overlap each other, and where
/// `may_be_in_place`, this rank's own input may be its own output.
inline void require_operands_apart(communicator_state& state, const call& c, const operand& in,
                                   const operand& out, bool may_be_in_place) {
  const bool is_in_place = may_be_in_place && in[state.rank].data == out[state.rank].data;
  const auto first = state.lists.ranges().begin();
  auto last = first;
  for (const bool is_output : {false, true}) {
    const operand& side = is_output ? out : in;
    for (int index = 0; index < (side.is_list() ? state.size : 1); ++index) {
      const input one = side[index];
      const int rank = side.is_list() ? index : -1;
      const bool is_own = rank == -1 || rank == state.rank;
      if (one.count == 0 || (is_in_place && is_own && !is_output)) continue;
      *last++ = {address_of(one), address_of(one) + (one.count * c.type.size), rank, is_output};
    }
  }
  std::sort(first, last, [](const auto& a, const auto& b) { return a.begin < b.begin; });

  const auto name = [](const address_range& one) {
    return concat(one.is_output ? "output" : "input", one.rank < 0 ? "" : concat(" ", one.rank));
  };
  const address_range* furthest = nullptr;
  const address_range* furthest_output = nullptr;
  for (auto one = first; one != last; ++one) {
    const address_range* earlier = one->is_output ? furthest : furthest_output;
    if (earlier != nullptr && one->begin < earlier->end) {
      refuse(state, c, name(*earlier), " and ", name(*one), " overlap");
    }
    if (furthest == nullptr || one->end > furthest->end) furthest = &*one;
    if (one->is_output) furthest_output = &*one;
  }
}

template <class In, class Out>
void require_lists_apart(communicator_state& state, const call& c, const In& ins, const Out& outs,
                         bool may_be_in_place) {
  require_operands_apart(state, c, operand(ins), operand(outs), may_be_in_place);
}

/// Requires distinct ranks of the communicator, and gives for each rank whether it is listed.
inline std::vector<char> require_distinct(const communicator_state& state, const call& c,
                                          std::span<const int> ranks) {
  std::vector<char> is_listed(static_cast<std::size_t>(state.size));
  for (const int rank : ranks) {
    if (rank < 0 || rank >= state.size) {
      throw argument_error(state.message(
          c, concat("rank ", rank, " is out of range: the ranks are 0 to ", state.size - 1)));
    }
    if (is_listed[static_cast<std::size_t>(rank)]++ != 0) {
      throw argument_error(state.message(c, concat("rank ", rank, " is listed twice")));
    }
  }
  return is_listed;
}

}  // namespace SPANCL_NAMESPACE::detail
