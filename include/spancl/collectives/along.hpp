#pragma once

#include <spancl/collectives/detail/interleaving.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/dimension.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives every rank the concatenation of all ranks' tensors along a dimension of the input's shape.
///
/// `in` has `along.total()` elements and `out` has `comm.size()` times as many. `scratch` has at
/// least as many as `out`, but is unused if `along.outer()` is 1. None of the three overlap.
/// Does not block; can be captured, but not grouped.
template <class Comm, class In, class Out, class Scratch>
void all_gather_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                      const dimension& along,
                      std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    if constexpr (detail::accepts<Comm, In, Scratch> && detail::accepts_as_row_major<In, Out>) {
      constexpr auto kind = collective::all_gather_along;
      const auto backend = detail::backend_of(comm, kind, where);
      auto& state = backend.state();
      const auto from = detail::input_of(in);
      const auto to = detail::output_of(out);
      auto call = detail::call_for<In, Out>(backend, in, out, kind, where, from.count,
                                            static_cast<int>(along.outer()));
      detail::require_scratch<In, Scratch>(backend, call, in, scratch);
      detail::require_count(state, call, "input", from.count, "the shape has", along.total());
      detail::require_count_per_rank(state, call, "output", to.count, from.count);
      detail::submit<kind>(
          backend, call, from,
          detail::interleave(state, call, to, from, detail::output_of(scratch), along.outer()));
    }
  }
}

/// Reduces all ranks' tensors, cuts the result evenly along a dimension of the input's shape, and
/// gives rank r the r-th piece.
///
/// `in` has `along.total()` elements, `comm.size()` times as many as `out`. `scratch` has at least
/// as many as `in`, but is unused if `along.outer()` is 1. None of the three overlap.
/// Does not block; can be captured, but not grouped.
template <class Comm, class In, class Out, class Scratch, class Op>
void reduce_scatter_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                          const dimension& along, const Op& op,
                          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out, Op>) {
    if constexpr (detail::accepts<Comm, In, Scratch> && detail::accepts_as_row_major<In, Out>) {
      constexpr auto kind = collective::reduce_scatter_along;
      const auto backend = detail::backend_of(comm, kind, where);
      auto& state = backend.state();
      const auto from = detail::input_of(in);
      const auto to = detail::output_of(out);
      auto call = detail::call_for<In, Out>(backend, in, out, kind, where, to.count,
                                            static_cast<int>(along.outer()), op);
      detail::require_scratch<In, Scratch>(backend, call, in, scratch);
      detail::require_count(state, call, "input", from.count, "the shape has", along.total());
      if (along.extent() % static_cast<std::size_t>(state.size) != 0) {
        detail::refuse(state, call, "the dimension's extent is ", along.extent(),
                       ", which does not divide evenly among ", state.size, " ranks");
      }
      detail::require_count_per_rank(state, call, "input", from.count, to.count);
      detail::submit<kind>(
          backend, call,
          detail::interleave(state, call, from, to, detail::output_of(scratch), along.outer()), to);
    }
  }
}

}  // namespace SPANCL_NAMESPACE
