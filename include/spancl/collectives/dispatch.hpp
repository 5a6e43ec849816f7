#pragma once

#include <spancl/collectives/detail/routed_blocks.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/collectives/exchange_routing.hpp>
#include <spancl/core/routing.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE {

/// Sends each row of `in` to the rank that holds its expert.
///
/// `in` is sorted by expert, and has `plan.sent().total()` elements. `out` has
/// `plan.received().total()`, and is filled in the order of this rank's experts, and for each
/// expert in the order of the sending ranks. They must not overlap, since there is no in-place
/// form. All ranks pass their plan of the same counts, scaled alike.
///
/// The call is one group of transfers, with none for an empty block. NCCL before 2.29.7 can
/// deadlock in a long group, so there a large call is cut into several. On the GPU backend it does
/// not block, and can be captured.
template <class Comm, class In, class Out>
void dispatch(const Comm& comm, In&& in, Out&& out, const routing& plan,
              std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::dispatch;
    auto backend = detail::backend_of(comm, kind, where);
    const detail::routing_view blocks = detail::access::view(plan);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts,
                                 detail::call{.kind = kind,
                                              .where = where,
                                              .count = blocks.total,
                                              .shape = blocks.checksum,
                                              .balance = blocks.balance});
    detail::require_routable(backend.state(), call, from, to, blocks);
    detail::submit<kind>(backend, call, detail::route(call, from, *blocks.sent, blocks.ranks),
                         detail::route(call, to, *blocks.received, blocks.ranks));
  }
}

/// Undoes `dispatch`, by returning each row of `in` to the place that it was dispatched from.
///
/// `in` has `plan.received().total()` elements, and `out` has `plan.sent().total()`. They must not
/// overlap, since there is no in-place form. The call only moves rows, and leaves it to your kernel
/// to weight and add a token's results.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void combine(const Comm& comm, In&& in, Out&& out, const routing& plan,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::combine;
    auto backend = detail::backend_of(comm, kind, where);
    const detail::routing_view blocks = detail::access::view(plan);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts,
                                 detail::call{.kind = kind,
                                              .where = where,
                                              .count = blocks.total,
                                              .shape = blocks.checksum,
                                              .balance = blocks.balance});
    detail::require_routable(backend.state(), call, to, from, blocks);
    detail::submit<kind>(backend, call, detail::route(call, from, *blocks.received, blocks.ranks),
                         detail::route(call, to, *blocks.sent, blocks.ranks));
  }
}

}  // namespace SPANCL_NAMESPACE
