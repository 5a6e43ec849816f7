#pragma once

#include <spancl/core/element.hpp>
#include <spancl/core/op.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE {

/// The calls that `supports` answers for. Later releases add values at the end.
enum class collective : std::uint8_t {
  all_reduce,            ///< The function `spancl::all_reduce`.
  reduce,                ///< The function `spancl::reduce`.
  broadcast,             ///< The function `spancl::broadcast`.
  all_gather,            ///< The function `spancl::all_gather`.
  reduce_scatter,        ///< The function `spancl::reduce_scatter`.
  gather,                ///< The function `spancl::gather`.
  scatter,               ///< The function `spancl::scatter`.
  all_to_all,            ///< The function `spancl::all_to_all`.
  all_gather_v,          ///< The function `spancl::all_gather_v`.
  reduce_scatter_v,      ///< The function `spancl::reduce_scatter_v`.
  gather_v,              ///< The function `spancl::gather_v`.
  scatter_v,             ///< The function `spancl::scatter_v`.
  all_to_all_v,          ///< The function `spancl::all_to_all_v`.
  all_gather_along,      ///< The function `spancl::all_gather_along`.
  reduce_scatter_along,  ///< The function `spancl::reduce_scatter_along`.
  send,                  ///< The function `spancl::send`.
  recv,                  ///< The function `spancl::recv`.
  barrier,               ///< The function `spancl::barrier`.
  all_to_all_along,      ///< The function `spancl::all_to_all_along`.
  dispatch,              ///< The function `spancl::dispatch`.
  combine,               ///< The function `spancl::combine`.
  send_recv,             ///< The function `spancl::send_recv`.
};

/// How `all_gather_v` moves its blocks. All ranks must choose the same strategy.
enum class strategy : std::uint8_t {
  /// Lets the backend choose. On NCCL that is `ncclAllGather` for a layout of equal counts, and
  /// otherwise `broadcasts`.
  automatic,
  /// Launches one group of broadcasts, with one for each rank that has elements.
  broadcasts,
  /// Has each rank send its block to every other. That is one hop, but a connection for each pair.
  send_recv,
};

}  // namespace SPANCL_NAMESPACE
