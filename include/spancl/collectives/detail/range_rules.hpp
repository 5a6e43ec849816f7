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

/// An input and an output that may be in place, and their index in messages.
struct buffer_pair {
  byte_range in;
  byte_range out;
  int index;
};

/// Requires that no output overlaps a buffer of another pair. `room` has an entry for each output.
template <class PairAt>
void require_pairs_apart(communicator_state& state, const call& c, int count,
                         std::span<byte_range> room, const PairAt& pair_at) {
  const auto all_uses = [&](auto visit) {
    for (int index = 0; index < count; ++index) {
      // In place counts as writing, even at a broadcast's root, so that all ranks refuse.
      const buffer_pair one = pair_at(index);
      visit(buffer_use{one.in, one.out, c.where, c.kind, buffer_use::purpose::reducing}, state);
    }
  };
  const auto address = find_contested_address(all_uses, room);
  if (!address) return;
  const byte_range contested{*address, *address + 1};
  std::vector<buffer_name> users;
  for (const bool writes : {true, false}) {
    for (int index = 0; index < count && users.size() < 2; ++index) {
      const buffer_pair one = pair_at(index);
      if (one.out.overlaps(contested) != writes || !(writes || one.in.overlaps(contested)))
        continue;
      users.emplace_back(writes ? "output" : "input", one.index);
    }
  }
  refuse_call(state, c, concat(users[0].text(), " and ", users[1].text(), " overlap"));
}

/// Requires that no output overlaps another buffer. Inputs may overlap each other, and where
/// `may_be_in_place`, this rank's own input may be its own output.
inline void require_operands_apart(communicator_state& state, const call& c, const operand& in,
                                   const operand& out, bool may_be_in_place) {
  const bool is_in_place = may_be_in_place && in[state.rank].data == out[state.rank].data;
  // Each buffer is a pair of its own, and an input that is in place is left out.
  require_pairs_apart(state, c, 2 * state.size, state.lists.ranges(), [&](int index) {
    const int rank = index % state.size;
    const bool is_output = index < state.size;
    const operand& side = is_output ? out : in;
    const int name = side.is_list() ? rank : -1;
    const bool is_there = rank == state.rank ? is_output || !is_in_place : side.is_list();
    const byte_range range =
        byte_range::of(side[rank].data, is_there ? side[rank].count * c.type.size : 0);
    return is_output ? buffer_pair{{}, range, name} : buffer_pair{range, {}, name};
  });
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
