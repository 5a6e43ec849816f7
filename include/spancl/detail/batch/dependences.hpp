#pragma once

// A batch's calls run at once, so none may write what another reads or writes. `all_uses`
// calls its argument with each use and its communicator.

#include <spancl/detail/state/communicator_state.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

namespace SPANCL_NAMESPACE::detail {

/// An address that one call writes and another uses, found in O(n log n). `room` has an entry
/// for each range that is written, of which a use has up to two.
template <class AllUses>
std::optional<std::uintptr_t> find_contested_address(AllUses all_uses, std::span<byte_range> room) {
  auto last = room.begin();
  all_uses([&](const buffer_use& use, auto& /*state*/) {
    use.for_each_written([&](const byte_range& one) { *last++ = one; });
  });
  const std::span written(room.begin(), last);
  if (written.empty()) return std::nullopt;
  std::sort(written.begin(), written.end(),
            [](const byte_range& a, const byte_range& b) { return a.begin < b.begin; });
  byte_range span{written.front().begin, 0};
  for (const byte_range& one : written) {
    if (one.begin < span.end) return one.begin;
    span.end = one.end;
  }

  std::optional<std::uintptr_t> found;
  all_uses([&](const buffer_use& use, auto& /*state*/) {
    if (use.in.end <= span.begin || span.end <= use.in.begin) return;
    use.for_each_read([&](byte_range read) {
      const auto next = std::partition_point(written.begin(), written.end(),
                                             [&](byte_range one) { return one.end <= read.begin; });
      if (!found && next != written.end() && next->begin < read.end)
        found = std::max(next->begin, read.begin);
    });
  });
  return found;
}

/// One call's part in a conflict.
struct memory_user {
  communicator_state* state = nullptr;
  const buffer_use* use = nullptr;
  bool writes = false;
};

/// The first call that writes to `range`, or with `or_reads` reads it, apart from that of `other`.
template <class AllUses>
memory_user find_user(AllUses all_uses, byte_range range, bool or_reads,
                      const buffer_use* other = nullptr) {
  memory_user found;
  all_uses([&](const buffer_use& use, communicator_state& state) {
    if (found.use != nullptr || &use == other) return;
    const auto note_as = [&](bool writes) {
      return [&, writes](byte_range one) {
        if (one.overlaps(range)) found = {&state, &use, writes};
      };
    };
    if (or_reads) use.for_each_read(note_as(false));
    use.for_each_written(note_as(true));
  });
  return found;
}

}  // namespace SPANCL_NAMESPACE::detail
