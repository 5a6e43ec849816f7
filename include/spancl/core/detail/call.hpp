#pragma once

#include <spancl/core/detail/operation.hpp>
#include <spancl/core/detail/view_shape.hpp>
#include <spancl/core/element.hpp>
#include <spancl/core/op.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>

namespace SPANCL_NAMESPACE::detail {

/// A hash that stands for a label. The communicator's history has the text.
enum class label_id : std::uint64_t { none };

/// Whether the library itself reduces, in rank order, and what floats then travel as.
enum class rank_order : std::uint8_t { none, exact, as_float16, as_bfloat16 };

/// One call, apart from its buffers.
struct call {
  operation kind{};
  std::source_location where{};
  std::size_t count = 0;  // what all ranks must agree on; for send and recv, the two of them
  element type{};
  reduction op{};
  int root = 0;
  int peer = 0;             // of a transfer
  std::uint64_t shape = 0;  // stands for a layout, routing or cut, which all ranks must share
  strategy route = strategy::automatic;
  view_shape view = view_shape::flat;
  std::uint64_t balance = 0;  // of a pairwise call; see `balance_of`
  label_id label = label_id::none;
  bool is_fused = false;
  rank_order order = rank_order::none;

  /// A copy for a function that is out of line. It is made field by field, because g++ would
  /// otherwise keep the original in memory, at a cost to every call.
  [[nodiscard, SPANCL_DETAIL_INLINE]] call copy() const {
    return {kind,
            where,
            count,
            {type.type, type.lanes, type.size},
            {op.code, op.device_factor, op.host_factor},
            root,
            peer,
            shape,
            route,
            view,
            balance,
            label,
            is_fused,
            order};
  }
};

constexpr bool is_made_of_transfers(const call& c) {
  return is_made_of_transfers(c.kind, c.route) || c.order != rank_order::none;
}

}  // namespace SPANCL_NAMESPACE::detail
