#pragma once

#include <spancl/collectives/detail/packed/call.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives every rank all ranks' inputs, end to end in rank order.
///
/// `in` has the same size on all ranks, and `out` has `comm.size()` times as many elements. To work
/// in place, `in` is this rank's block of `out`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void all_gather(const Comm& comm, In&& in, Out&& out,
                std::source_location where = std::source_location::current()) {
  if constexpr (detail::is_packed<In, Out>) {
    detail::call_packed<In, Out>(comm, {detail::operation::all_gather, where}, in, out);
  } else if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::all_gather;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where, from.count});
    detail::require_sizes(backend.state(), call, from, to);
    detail::submit<kind>(backend, call, from, to);
  }
}

}  // namespace SPANCL_NAMESPACE
