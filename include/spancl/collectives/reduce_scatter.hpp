#pragma once

#include <spancl/collectives/detail/packed/call.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Reduces all ranks' inputs element-wise, and gives rank r the r-th block of the result.
///
/// `out` has the same size on all ranks, and `in` has `comm.size()` times as many elements. To work
/// in place, `out` is this rank's block of `in`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out, class Op>
void reduce_scatter(const Comm& comm, In&& in, Out&& out, const Op& op,
                    std::source_location where = std::source_location::current()) {
  if constexpr (detail::is_packed<In, Out, Op>) {
    detail::call_packed<In, Out>(comm, {detail::operation::reduce_scatter, where}, in, out, op);
  } else if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = detail::operation::reduce_scatter;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where, to.count}, op);
    detail::require_sizes(backend.state(), call, to, from);
    detail::submit<kind>(backend, call, from, to);
  }
}

}  // namespace SPANCL_NAMESPACE
