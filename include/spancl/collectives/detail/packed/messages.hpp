#pragma once

// Cuts a packed call's buffers into messages, and those into waves, which run one after another so
// that scratch stays small. Only sizes and types decide, so all ranks cut alike.

#include <spancl/collectives/detail/packed/local_work.hpp>

#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// One input and its output. In a gather or a scatter, one of them is a row for each rank.
struct packed_item {
  input in;
  output out;
  element type;
  dtype lane;
  reduction op;
  std::size_t columns;  // the elements in a row, or in the longest one

  [[nodiscard]] bool travels_with(const packed_item& other) const {
    return lane == other.lane && type.size == other.type.size;
  }
};

/// What the items of a call have in common.
struct packed_form {
  /// `all_reduce`, `broadcast`, `all_gather` or `reduce_scatter`, whatever the call's own name is.
  operation pattern;
  rank_order order;
  int ranks;
  int rank;
  std::optional<layout> uneven = {};  // the rows of the one item, if they need padding

  [[nodiscard]] bool folds() const { return order != rank_order::none; }
  [[nodiscard]] bool narrows() const { return order > rank_order::exact; }

  [[nodiscard]] bool has_rows() const {
    return is_any(pattern, operation::all_gather, operation::reduce_scatter);
  }
  [[nodiscard]] std::size_t rows() const {
    return has_rows() ? static_cast<std::size_t>(ranks) : 1;
  }

  /// The bytes of an element on its way.
  [[nodiscard]] std::size_t wire_size(const packed_item& item) const {
    return narrows() ? item.type.size / 2 : item.type.size;
  }

  /// The fewest elements that keep a row aligned.
  [[nodiscard]] std::size_t unit(const packed_item& item) const {
    return row_alignment / std::gcd(row_alignment, wire_size(item));
  }
};

/// Some columns of an item.
struct piece_of_item {
  const packed_item* item;
  std::size_t first;
  std::size_t count;
};

/// Pieces of one type, side by side in each row.
struct message {
  std::vector<piece_of_item> pieces;
  std::size_t columns = 0;

  [[nodiscard]] const packed_item& kind() const { return *pieces.front().item; }
};

struct wave {
  std::vector<const packed_item*> unpacked;  // these go as they are
  std::vector<message> messages;
};

SPANCL_DETAIL_ENTRY std::vector<wave> cut_into_waves(std::span<const packed_item> items,
                                                     const packed_form& form,
                                                     const packing_limits& limits);

}  // namespace SPANCL_NAMESPACE::detail

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/collectives/detail/packed/messages.ipp>
#endif
