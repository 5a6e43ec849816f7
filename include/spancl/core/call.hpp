#pragma once

#include <spancl/core/element.hpp>
#include <spancl/core/op.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE {

/// The calls that `supports` answers for. Later releases add to the end.
enum class collective : std::uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  gather,
  scatter,
  all_to_all,
  all_gather_v,
  reduce_scatter_v,
  gather_v,
  scatter_v,
  all_to_all_v,
  all_gather_along,
  reduce_scatter_along,
  send,
  recv,
  barrier,
  all_to_all_along,
  dispatch,
  combine,
  send_recv,
};

/// How `all_gather_v` moves its blocks. All ranks must choose the same.
enum class strategy : std::uint8_t {
  automatic,   ///< The native collective for a layout's equal counts; else the backend's best.
  broadcasts,  ///< One group of broadcasts, one for each rank that has elements.
  send_recv,   ///< Each rank sends its block to every other: one hop, but a connection per pair.
};

}  // namespace SPANCL_NAMESPACE
