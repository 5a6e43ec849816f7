#pragma once

// What one wave does on this rank, as plain data. It is made when the wave starts, since it holds
// addresses in the wave's scratch.

#include <spancl/collectives/detail/packed/messages.hpp>
#include <spancl/core/detail/function_ref.hpp>

#include <cstddef>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// One of the four patterns as a call of the backend, or with blocks one transfer for each peer.
struct wire_call {
  operation kind;
  element type;
  reduction op = {};
  input in = {};
  output out = {};
  std::vector<input> sent = {};
  std::vector<output> received = {};
};

/// Its parts run in this order.
struct schedule {
  std::vector<strided_copy> packs;
  std::vector<wire_call> exchanges;
  std::vector<fold_job> folds;
  std::vector<wire_call> gathers;  // of the shares that the ranks have folded
  std::vector<strided_copy> unpacks;
};

/// An all-reduce in rank order of few bytes is one all-gather, which every rank folds whole.
inline bool is_shared_out(const message& m, const packed_form& form, const packing_limits& limits) {
  const std::size_t gathered =
      m.columns * form.wire_size(m.kind()) * static_cast<std::size_t>(form.ranks);
  return form.folds() && form.pattern == operation::all_reduce &&
         gathered > limits.largest_gathered;
}

using scratch_allocator = function_ref<std::byte*(std::size_t)>;

SPANCL_DETAIL_ENTRY schedule schedule_for(const wave& one, const packed_form& form,
                                          const packing_limits& limits, scratch_allocator allocate);

}  // namespace SPANCL_NAMESPACE::detail

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/collectives/detail/packed/schedule.ipp>
#endif
