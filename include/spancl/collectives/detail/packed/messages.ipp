#pragma once

#include <spancl/collectives/detail/packed/messages.hpp>

#include <algorithm>

namespace SPANCL_NAMESPACE::detail {

std::vector<wave> cut_into_waves(std::span<const packed_item> items, const packed_form& form,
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
