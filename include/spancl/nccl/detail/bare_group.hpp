#pragma once

// Noticing that a blocking form has not run, because the program's own `ncclGroupStart` is open.
//
// NCCL cannot be asked for that. The one way to tell makes it log a warning, so that is tried only
// when the output looks as it did before the launch.

#include <spancl/nccl/detail/state.hpp>

#include <algorithm>
#include <cstddef>
#include <string>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline constexpr std::byte unwritten{0xa5};

/// `out` is in staged memory, apart from the input.
inline void mark_unwritten(const call& c, output out) {
  std::fill_n(out.data, out.count * c.type.size, unwritten);
}

[[nodiscard]] inline bool looks_unwritten(const call& c, output out) {
  return std::all_of(out.data, out.data + (out.count * c.type.size),
                     [](std::byte one) { return one == unwritten; });
}

/// Throws if this thread is in a group of NCCL's, which then launches nothing when it ends.
inline void require_no_bare_group(nccl_state& state, const call& c) {
  state.api().check("ncclGroupStart", state.api().group_start());
  // Only the outermost end reports the error.
  if (state.api().drop_group() != ncclSuccess) return;
  const std::string text = state.message(
      c,
      "cannot run between your own ncclGroupStart and ncclGroupEnd, since NCCL launches nothing "
      "until that group ends; the group has been dropped");
  state.health.fail(text);  // other ranks may have launched theirs
  throw argument_error(text);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
