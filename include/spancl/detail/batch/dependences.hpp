#pragma once

// A batch's calls run at once, so none may write what another reads or writes. `for_each_use`
// calls its argument with each use and its communicator.

#include <spancl/detail/state/communicator_state.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// An address that one call writes and another uses, found in O(n log n). `written` is only room.
template <class ForEachUse>
std::optional<std::uintptr_t> find_contested_address(ForEachUse for_each_use,
                                                     std::vector<byte_range>& written) {
  written.clear();
  for_each_use([&](const buffer_use& use, auto& /*state*/) {
    use.for_each_written([&](byte_range one) { written.push_back(one); });
  });
  if (written.empty()) return std::nullopt;
  std::sort(written.begin(), written.end(),
            [](const byte_range& a, const byte_range& b) { return a.begin < b.begin; });
  const auto twice =
      std::adjacent_find(written.begin(), written.end(),
                         [](const byte_range& a, const byte_range& b) { return b.begin < a.end; });
  if (twice != written.end()) return twice[1].begin;

  const byte_range span{written.front().begin, written.back().end};
  std::optional<std::uintptr_t> found;
  for_each_use([&](const buffer_use& use, auto& /*state*/) {
    if (!use.in.overlaps(span)) return;
    use.for_each_read([&](byte_range read) {
      const auto next = std::partition_point(written.begin(), written.end(),
                                             [&](byte_range one) { return one.end <= read.begin; });
      if (next != written.end() && next->begin < read.end)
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

  [[nodiscard]] const char* role() const {
    if (use->what == buffer_use::purpose::scratch) return "scratch";
    return use->what == buffer_use::purpose::factor ? "factor" : writes ? "output" : "input";
  }

  /// "the output of the recv at halo.cu:12"
  [[nodiscard]] std::string describe() const {
    return concat("the ", role(), " of the ", name_of(use->kind), " at ", use->where);
  }
};

/// The first call that writes to `range`, or with `or_reads` reads it, apart from that of `other`.
template <class ForEachUse>
memory_user find_user(ForEachUse for_each_use, byte_range range, bool or_reads,
                      const buffer_use* other = nullptr) {
  memory_user found;
  for_each_use([&](const buffer_use& use, communicator_state& state) {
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
