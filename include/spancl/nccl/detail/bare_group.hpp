#pragma once

// Noticing that a call has not been launched, because the program's own `ncclGroupStart` is open.
//
// The one way to tell makes NCCL log a warning. So a blocking form asks only when its output looks
// as it did before the launch.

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

/// Throws if this thread is in a group of NCCL's, which it drops. No level is left open, since the
/// exception will pass the program's `ncclGroupEnd` by.
inline void require_no_bare_group(nccl_state& state, const call& c) {
  const nccl_api& api = state.api();
  if (!api.is_in_group()) return;
  for (ncclResult_t ended = api.drop_group(); ended == ncclSuccess;) ended = api.group_end();
  const std::string text = state.message(
      c,
      "cannot run between your own ncclGroupStart and ncclGroupEnd, since NCCL launches nothing "
      "until that group ends; the group has been dropped. Use spancl::grouped for calls that do "
      "not block");
  state.health.fail(text);  // other ranks may have launched theirs
  throw argument_error(text);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
