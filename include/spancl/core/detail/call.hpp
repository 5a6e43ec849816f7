#pragma once

#include <spancl/core/call.hpp>
#include <spancl/core/element.hpp>
#include <spancl/core/op.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

inline constexpr std::size_t collective_count = static_cast<std::size_t>(collective::send_recv) + 1;

/// A `collective`, or one of the other public functions that messages and the history name.
enum class operation : std::uint8_t {
  exchange_layout = collective_count,
  transpose_layout,
  exchange_routing,
  all_reduce_value,
  split,
  warm_up,
  register_window,
  suspend,
  resume,
  graph_launch,
  // These never enter the history.
  synchronize,
  grouped,
  capture,
  overlap,
  new_group,
  shrink,
  register_buffer,
  cache_get,
  supports,
  memory_stats,
  connect,
  borrow,
  adopt,
  abort,
  query,
  copy_from,
  copy_to,
  to_host,
  close,
};

constexpr operation operation_of(collective kind) { return static_cast<operation>(kind); }

constexpr std::string_view name_of(operation kind) {
  constexpr std::array<std::string_view, static_cast<std::size_t>(operation::close) + 1> names{
      "all_reduce",
      "reduce",
      "broadcast",
      "all_gather",
      "reduce_scatter",
      "gather",
      "scatter",
      "all_to_all",
      "all_gather_v",
      "reduce_scatter_v",
      "gather_v",
      "scatter_v",
      "all_to_all_v",
      "all_gather_along",
      "reduce_scatter_along",
      "send",
      "recv",
      "barrier",
      "all_to_all_along",
      "dispatch",
      "combine",
      "send_recv",
      "exchange_layout",
      "exchange_layout of a layout",
      "exchange_routing",
      "all_reduce_value",
      "split",
      "warm_up",
      "register_window",
      "suspend",
      "resume",
      "graph::launch",
      "synchronize",
      "grouped",
      "capture",
      "overlap",
      "new_group",
      "shrink",
      "register_buffer",
      "communicator_cache",
      "supports",
      "memory_stats",
      "connect",
      "borrow",
      "adopt",
      "abort",
      "a query",
      "copy_from",
      "copy_to",
      "to_host",
      "close"};
  static_assert(names.back() == "close");
  const auto index = static_cast<std::size_t>(kind);
  return index < names.size() ? names[index] : "an unknown call";
}

template <class... Kinds>
constexpr bool is_any(operation kind, Kinds... kinds) {
  return ((kind == static_cast<operation>(kinds)) || ...);
}

/// Only a refusal names `send_recv`. It is recorded and compared as its send and its receive.
constexpr bool is_point_to_point(operation kind) {
  return is_any(kind, collective::send, collective::recv, collective::send_recv);
}

/// One call, apart from its buffers.
struct call {
  operation kind{};
  std::source_location where{};
  std::size_t count = 0;  // what all ranks must agree on; for send and recv, the two of them
  element type{};
  reduction op{};
  int root = 0;  // or the peer, the number of slices, or a checksum of a shape or a routing
  strategy route = strategy::automatic;
};

}  // namespace SPANCL_NAMESPACE::detail
