#pragma once

#include <spancl/collectives/detail/interleaving.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/dimension.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives every rank the concatenation of all ranks' row-major tensors along one dimension.
///
/// `along` holds the input's shape, which is the same on all ranks. `in` has `along.total()`
/// elements, and `out` has `comm.size()` times as many. `scratch` has at least as many as `out`,
/// but is unused and may be empty if `along.outer()` is 1. The three must not overlap, since there
/// is no in-place form.
///
/// On the GPU backend the call does not block, and can be captured. It can be in `grouped`, with a
/// scratch buffer of its own, but not between your own `ncclGroupStart` and `ncclGroupEnd`.
template <class Comm, class In, class Out, class Scratch>
void all_gather_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                      const dimension& along,
                      std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    if constexpr (detail::accepts<Comm, In, Scratch> && detail::accepts_as_row_major<In, Out>) {
      constexpr auto kind = detail::operation::all_gather_along;
      auto backend = detail::backend_of(comm, kind, where);
      auto& state = backend.state();
      auto [from, to, facts] = detail::inspect<In, Out>(in, out);
      auto call = detail::call_for(
          backend, facts,
          detail::call{.kind = kind, .where = where, .count = from.count, .shape = along.outer()});
      call.view = detail::access::view_of(along);
      detail::require_scratch<In, Scratch>(backend, call, in, scratch);
      detail::require_count(state, call, "input", from.count, "the shape has", along.total());
      detail::require_count_per_rank(state, call, "output", to.count, from.count);
      detail::submit<kind>(
          backend, call, detail::interleaved_input{from},
          detail::interleave(state, call, to, from, detail::output_of(scratch), along.outer()));
    }
  }
}

/// Reduces all ranks' row-major tensors, cuts the result evenly along one dimension, and gives rank
/// r the r-th piece.
///
/// `along` holds the input's shape, which is the same on all ranks, and `comm.size()` divides
/// `along.extent()`. `in` has `along.total()` elements, which is `comm.size()` times as many as
/// `out`. `scratch` has at least as many as `in`, but is unused and may be empty if `along.outer()`
/// is 1. The three must not overlap, since there is no in-place form.
///
/// On the GPU backend the call does not block, and can be captured. It can be in `grouped`, with a
/// scratch buffer of its own, but not between your own `ncclGroupStart` and `ncclGroupEnd`.
template <class Comm, class In, class Out, class Scratch, class Op>
void reduce_scatter_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                          const dimension& along, const Op& op,
                          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out, Op>) {
    if constexpr (detail::accepts<Comm, In, Scratch> && detail::accepts_as_row_major<In, Out>) {
      constexpr auto kind = detail::operation::reduce_scatter_along;
      auto backend = detail::backend_of(comm, kind, where);
      auto& state = backend.state();
      auto [from, to, facts] = detail::inspect<In, Out>(in, out);
      auto call = detail::call_for(
          backend, facts,
          detail::call{.kind = kind, .where = where, .count = to.count, .shape = along.outer()},
          op);
      call.view = detail::access::view_of(along);
      detail::require_scratch<In, Scratch>(backend, call, in, scratch);
      detail::require_count(state, call, "input", from.count, "the shape has", along.total());
      detail::require_divisible(state, call, along.extent());
      detail::require_count_per_rank(state, call, "input", from.count, to.count);
      detail::submit<kind>(
          backend, call,
          detail::interleave(state, call, from, to, detail::output_of(scratch), along.outer()),
          detail::interleaved_output{to});
    }
  }
}

/// Cuts a row-major tensor evenly along one dimension, sends the r-th piece to rank r, and joins
/// the pieces that arrive along another, in rank order.
///
/// `split_along` holds the input's shape, which is the same on all ranks and has at most 16
/// dimensions, and `comm.size()` divides `split_along.extent()`. `join_along` is the index of the
/// other dimension, and counts from the end if it is negative. `in` and `out` have
/// `split_along.total()` elements, and `scratch` has at least as many. If a piece's extents before
/// both dimensions are all 1, nothing is copied and `scratch` may be empty. The three must not
/// overlap, since there is no in-place form.
///
/// On the GPU backend the call does not block, and can be captured. It can be in `grouped`, with a
/// scratch buffer of its own, but not between your own `ncclGroupStart` and `ncclGroupEnd`.
template <class Comm, class In, class Out, class Scratch>
void all_to_all_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                      const dimension& split_along, int join_along,
                      std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    if constexpr (detail::accepts<Comm, In, Scratch> && detail::accepts_as_row_major<In, Out>) {
      constexpr auto kind = detail::operation::all_to_all_along;
      auto backend = detail::backend_of(comm, kind, where);
      auto [from, to, facts] = detail::inspect<In, Out>(in, out);
      auto call = detail::call_for(backend, facts, {kind, where, from.count});
      detail::require_scratch<In, Scratch>(backend, call, in, scratch);
      const auto [sent, received] = detail::transpose(
          backend.state(), call, from, to, detail::output_of(scratch), split_along, join_along);
      detail::submit<kind>(backend, call, sent, received);
    }
  }
}

}  // namespace SPANCL_NAMESPACE
