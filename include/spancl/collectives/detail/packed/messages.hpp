#pragma once

// Cuts a packed call's buffers into messages, and those into waves, which run one after another so
// that scratch stays small. Only sizes and types decide, so all ranks cut alike.

#include <spancl/collectives/detail/packed/local_work.hpp>

#include <algorithm>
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

inline std::vector<wave> cut_into_waves(std::span<const packed_item> items, const packed_form& form,
                                        const packing_limits& limits) {
  std::vector<wave> waves(1);
  std::size_t room = limits.wave;
  for (const packed_item& item : items) {
    const std::size_t column_bytes = form.wire_size(item) * form.rows();
    const bool gains_nothing =
        items.size() == 1 || item.columns * column_bytes > limits.largest_copied;
    if (gains_nothing && item.columns != 0 && !form.folds() && !form.uneven) {
      waves.front().unpacked.push_back(&item);
      continue;
    }
    // An all-reduce in rank order is itself cut into a row for each rank.
    const bool is_shared_out = form.folds() && !form.has_rows();
    const std::size_t step =
        form.unit(item) * static_cast<std::size_t>(is_shared_out ? form.ranks : 1);
    for (std::size_t first = 0; first < item.columns;) {
      std::size_t count = item.columns - first;
      if (count * column_bytes > room) count = room / column_bytes / step * step;
      std::vector<message>& messages = waves.back().messages;
      if (count == 0 && !messages.empty()) {
        waves.emplace_back();
        room = limits.wave;
        continue;
      }
      if (count == 0) count = std::min(step, item.columns - first);
      auto same = std::find_if(messages.begin(), messages.end(),
                               [&](const message& one) { return one.kind().travels_with(item); });
      if (same == messages.end()) same = messages.emplace(same);
      same->pieces.push_back({&item, first, count});
      same->columns += count;
      first += count;
      room -= std::min(room, count * column_bytes);
    }
  }
  if (waves.front().unpacked.empty() && waves.front().messages.empty()) waves.clear();
  return waves;
}

}  // namespace SPANCL_NAMESPACE::detail
