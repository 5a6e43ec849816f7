#pragma once

#include <spancl/core/call.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

// clang-format off
// Every function that messages name. Those of `collective` come first, in its order.
#define SPANCL_DETAIL_OPERATIONS(PLAIN, NAMED) \
  PLAIN(all_reduce) \
  PLAIN(reduce) \
  PLAIN(broadcast) \
  PLAIN(all_gather) \
  PLAIN(reduce_scatter) \
  PLAIN(gather) \
  PLAIN(scatter) \
  PLAIN(all_to_all) \
  PLAIN(all_gather_v) \
  PLAIN(reduce_scatter_v) \
  PLAIN(gather_v) \
  PLAIN(scatter_v) \
  PLAIN(all_to_all_v) \
  PLAIN(all_gather_along) \
  PLAIN(reduce_scatter_along) \
  PLAIN(send) \
  PLAIN(recv) \
  PLAIN(barrier) \
  PLAIN(all_to_all_along) \
  PLAIN(dispatch) \
  PLAIN(combine) \
  PLAIN(send_recv) \
  /* The other calls that the history records, of which those up to `split` block. */ \
  PLAIN(exchange_layout) \
  NAMED(transpose_layout, "exchange_layout of a layout") \
  PLAIN(exchange_layouts) \
  NAMED(transpose_layouts, "exchange_layouts of layouts") \
  PLAIN(exchange_counts) \
  PLAIN(exchange_routing) \
  PLAIN(all_reduce_value) \
  PLAIN(all_gather_value) \
  PLAIN(broadcast_value) \
  PLAIN(split) \
  PLAIN(warm_up) \
  PLAIN(register_window) \
  PLAIN(suspend) \
  PLAIN(resume) \
  NAMED(graph_launch, "graph::launch") \
  /* Those that only messages name. */ \
  PLAIN(synchronize) \
  PLAIN(grouped) \
  PLAIN(capture) \
  PLAIN(overlap) \
  PLAIN(new_group) \
  PLAIN(shrink) \
  PLAIN(register_buffer) \
  NAMED(cache_get, "communicator_cache") \
  PLAIN(supports) \
  PLAIN(memory_stats) \
  PLAIN(connect) \
  PLAIN(borrow) \
  PLAIN(adopt) \
  PLAIN(abort) \
  NAMED(query, "a query") \
  PLAIN(copy_from) \
  PLAIN(copy_to) \
  PLAIN(to_host) \
  PLAIN(close)
// clang-format on

#define SPANCL_DETAIL_ENUMERATOR(name) name,
#define SPANCL_DETAIL_NAMED_ENUMERATOR(name, text) name,
#define SPANCL_DETAIL_TEXT(name) #name,
#define SPANCL_DETAIL_NAMED_TEXT(name, text) text,

enum class operation : std::uint8_t {
  SPANCL_DETAIL_OPERATIONS(SPANCL_DETAIL_ENUMERATOR, SPANCL_DETAIL_NAMED_ENUMERATOR)
};

inline constexpr std::array operation_names{
    SPANCL_DETAIL_OPERATIONS(SPANCL_DETAIL_TEXT, SPANCL_DETAIL_NAMED_TEXT)};

#undef SPANCL_DETAIL_OPERATIONS
#undef SPANCL_DETAIL_ENUMERATOR
#undef SPANCL_DETAIL_NAMED_ENUMERATOR
#undef SPANCL_DETAIL_TEXT
#undef SPANCL_DETAIL_NAMED_TEXT

inline constexpr auto collective_count = static_cast<std::size_t>(operation::exchange_layout);

constexpr operation operation_of(collective kind) { return static_cast<operation>(kind); }

constexpr std::string_view name_of(operation kind) {
  const auto index = static_cast<std::size_t>(kind);
  return index < operation_names.size() ? operation_names[index] : "an unknown call";
}

template <class... Kinds>
[[SPANCL_DETAIL_INLINE]] constexpr bool is_any(operation kind, Kinds... kinds) {
  return ((kind == kinds) || ...);
}

/// Only a refusal names `send_recv`. It is recorded and compared as its send and its receive.
constexpr bool is_point_to_point(operation kind) {
  return is_any(kind, operation::send, operation::recv, operation::send_recv);
}

/// True for the calls that exchange host values through staged memory, and wait for them.
constexpr bool is_blocking_form(operation kind) {
  using enum operation;
  return kind == barrier || (exchange_layout <= kind && kind <= split);
}

/// True for a collective on buffers that go only to one rank, or come only from one.
[[SPANCL_DETAIL_INLINE]] constexpr bool has_root(operation kind) {
  using enum operation;
  return is_any(kind, reduce, broadcast, gather, scatter, gather_v, scatter_v);
}

/// True for a collective in which each pair of ranks has a count of its own, so a rank may be idle.
[[SPANCL_DETAIL_INLINE]] constexpr bool is_pairwise(operation kind) {
  using enum operation;
  return is_any(kind, gather_v, scatter_v, all_to_all_v, dispatch, combine);
}

/// True for a collective that is sends and receives, whether ours or NCCL's.
constexpr bool is_made_of_transfers(operation kind, strategy route) {
  using enum operation;
  return is_any(kind, gather, scatter, all_to_all, gather_v, scatter_v, all_to_all_v,
                all_to_all_along, dispatch, combine, transpose_layout, transpose_layouts,
                exchange_counts, exchange_routing) ||
         (kind == all_gather_v && route == strategy::send_recv);
}

}  // namespace SPANCL_NAMESPACE::detail
