#pragma once

// How messages and reports spell a call.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/detail/compare/summary.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// A communicator, as messages name it and its ranks.
struct named_group {
  std::string name;  // in quotes
  std::span<const int> global_ranks;
};

/// "2 x 3, row-major".
inline std::string describe(view_shape view) {
  const auto word = static_cast<std::uint64_t>(view);
  const bool is_row_major =
      static_cast<element_order>(order_alone(view)) == element_order::row_major;
  std::string text = is_row_major ? "row-major" : "column-major";
  if ((word & view_is_cut) != 0) return concat("the shape ", to_hex(word), ", ", text);
  const char* separator = ", ";
  for (std::uint64_t rest = word >> view_head_bits; rest != 0; separator = " x ") {
    const std::uint64_t highest = std::uint64_t{1} << (rest % (1U << view_place_bits));
    rest >>= view_place_bits;
    text.insert(0, concat(highest + (rest % highest), separator));
    rest = (rest / highest) ^ 1U;
  }
  return text;
}

/// "all_reduce of 8 float32 with sum".
[[gnu::cold, gnu::noinline]] inline std::string describe(const call_summary& what) {
  using enum operation;
  const operation kind = what.kind;
  std::string text(name_of(kind));
  if (kind == barrier) return text;
  if (kind == graph_launch) return concat(text, " of graph ", what.count);
  const bool counts_values = is_blocking_form(kind) && kind != split && what.count != 0;
  if (static_cast<std::size_t>(kind) < collective_count || counts_values) {
    // Where only the two ends of each transfer know its size, there is no count to give.
    const bool has_count = what.count != 0 || !is_pairwise(kind);
    text += has_count ? concat(" of ", what.count, " ") : " of ";
    text += name_of(what.type);
    if (what.lanes != 1) text += concat("[", what.lanes, "]");
  }
  if (what.view != view_shape::flat) text += concat(" (", describe(what.view), ")");
  if (what.op != op_code::none) text += concat(" with ", name_of(what.op));
  if (is_any(kind, reduce, gather, gather_v)) {
    text += concat(" to root ", what.root);
  } else if (is_any(kind, broadcast, broadcast_value, scatter, scatter_v)) {
    text += concat(" from root ", what.root);
  } else if (is_any(kind, all_gather_along, reduce_scatter_along)) {
    text += concat(" in ", what.shape, " slices");
  } else if (kind == all_to_all_along) {
    text +=
        concat(" from ", what.shape >> 32U, " slices to ", static_cast<std::uint32_t>(what.shape));
  } else if (is_any(kind, dispatch, combine)) {
    text += concat(" (routing ", to_hex(what.shape).substr(0, 8), ")");
  } else if (is_point_to_point(kind)) {
    text += concat(kind == send ? " to rank " : " from rank ", what.peer);
  }
  if (what.is_fused) text += ", fused";
  if (what.order != rank_order::none) text += ", in rank order";
  if (what.order == rank_order::as_float16) text += ", sent as float16";
  if (what.order == rank_order::as_bfloat16) text += ", sent as bfloat16";
  if ((what.is_fused || what.order != rank_order::none) && !is_pairwise(kind)) {
    // It stands for each buffer's size and type, and for a functor's name.
    text += concat(" (parts ", to_hex(what.shape).substr(0, 8), ")");
  }
  if (what.route == strategy::broadcasts) text += ", block by block";
  if (what.route == strategy::send_recv) text += ", by send and recv";
  return text;
}

/// ` labelled "fc1"`, or nothing.
inline std::string describe_label(const std::string& label) {
  return label.empty() ? "" : " labelled " + quote(label);
}

/// `all_reduce of 8 float32 with sum labelled "fc1"`.
inline std::string describe_what(const past_call& past) {
  return describe(past.what) + describe_label(past.label);
}

/// "call 17, all_reduce of 8 float32 with sum at moe.cu:88".
[[gnu::cold, gnu::noinline]] inline std::string describe(const past_call& past) {
  const std::string number =
      is_point_to_point(past.what.kind) ? "" : concat("call ", past.number, ", ");
  return concat(number, describe_what(past), " at ", past.where);
}

}  // namespace SPANCL_NAMESPACE::detail
