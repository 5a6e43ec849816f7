#pragma once

#include <spancl/collectives/detail/value_rules.hpp>

#include <concepts>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives every rank the element-wise reduction of all ranks' inputs.
///
/// `in` and `out` have one size, which is the same on all ranks. To work in place they are the same
/// buffer; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out, class Op>
  requires(!std::convertible_to<Op, std::source_location>)
[[SPANCL_DETAIL_INLINE]] inline void all_reduce(
    const Comm& comm, In&& in, Out&& out, const Op& op,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = collective::all_reduce;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto from = detail::input_of(in);
    const auto to = detail::output_of(out);
    auto call = detail::call_for<In, Out>(backend, in, out, kind, where, from.count, 0, op);
    if constexpr (!detail::is_settled_by_types<In, Out>) {
      detail::check_and_all_reduce(backend, call, from, to);
    } else if (detail::is_usual_pair(call, from, to) && detail::is_fast_path(backend, call))
        [[likely]] {
      if (from.count == 0) __builtin_unreachable();  // saves the backend its own test
      detail::submit_fast<kind>(backend, call, from, to);
    } else {
      // The commonest call has one way off its fast path, which keeps that path's registers free.
      detail::all_reduce_slowly<detail::value_t<In>>(backend, from, to, op, where);
    }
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
  if constexpr (detail::accepts<Comm, Buffer, Buffer, Op>) {
    spancl::all_reduce(comm, static_cast<Buffer&&>(inout), inout, op, where);
  }
}

}  // namespace SPANCL_NAMESPACE
