#pragma once

#include <spancl/collectives/detail/packed/call.hpp>

#include <concepts>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives every rank the element-wise reduction of all ranks' inputs.
///
/// `in` and `out` have one size, which is the same on all ranks. To work in place they are the same
/// buffer; otherwise they must not overlap. It also takes `fused` lists, and `in_rank_order`.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out, class Op>
  requires(!std::convertible_to<Op, std::source_location>)
[[SPANCL_DETAIL_INLINE]] inline void all_reduce(
    const Comm& comm, In&& in, Out&& out, const Op& op,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::is_packed<In, Out, Op>) {
    detail::call_packed<In, Out>(comm, {detail::operation::all_reduce, where}, in, out, op);
  } else if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = detail::operation::all_reduce;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where, from.count}, op);
    detail::require_sizes(backend.state(), call, from, to);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Replaces `inout` on every rank with the element-wise reduction of all ranks' buffers.
///
/// `inout` has the same size on all ranks.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Buffer, class Op>
[[SPANCL_DETAIL_INLINE]] inline void all_reduce(
    const Comm& comm, Buffer&& inout, const Op& op,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_any_form<Comm, Buffer, Buffer, Op>()) {
    spancl::all_reduce(comm, static_cast<Buffer&&>(inout), inout, op, where);
  }
}

}  // namespace SPANCL_NAMESPACE
