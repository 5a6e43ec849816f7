#pragma once

#include <spancl/collectives/detail/packed/call.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives `root` the element-wise reduction of all ranks' inputs.
///
/// `in` has the same size on all ranks, and so has the root's `out`. On the other ranks `out` has
/// that size or is empty, and is not written. To work in place, `in` and `out` are the same buffer;
/// otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out, class Op>
void reduce(const Comm& comm, In&& in, Out&& out, const Op& op, int root,
            std::source_location where = std::source_location::current()) {
  if constexpr (detail::is_in_rank_order<Op> && !detail::is_packed<In, Out>) {
    detail::call_packed<In, Out>(
        comm, detail::call{.kind = detail::operation::reduce, .where = where, .root = root}, in,
        out, op);
  } else if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = detail::operation::reduce;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = from.count, .root = root}, op);
    detail::require_sizes(backend.state(), call, from, to);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Replaces `inout` on `root` with the element-wise reduction of all ranks' buffers.
///
/// `inout` has the same size on all ranks. On the other ranks it is only read.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Buffer, class Op>
void reduce(const Comm& comm, Buffer&& inout, const Op& op, int root,
            std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_any_form<Comm, Buffer, Buffer, Op, false>()) {
    spancl::reduce(comm, static_cast<Buffer&&>(inout), inout, op, root, where);
  }
}

}  // namespace SPANCL_NAMESPACE
