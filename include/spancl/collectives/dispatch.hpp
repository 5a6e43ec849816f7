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
/// expert in the order of the sending ranks. They do not overlap. All ranks pass their plan of the
/// same counts, scaled alike.
///
/// It is one group of transfers, with none for an empty block. Does not block; can be captured.
template <class Comm, class In, class Out>
void dispatch(const Comm& comm, In&& in, Out&& out, const routing& plan,
              std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = collective::dispatch;
    const auto backend = detail::backend_of(comm, kind, where);
    const detail::routing_view blocks = detail::access::view(plan);
    auto call =
        detail::call_for<In, Out>(backend, in, out, kind, where, blocks.total, blocks.checksum);
    const auto from = detail::input_of(in);
    const auto to = detail::output_of(out);
    detail::submit<kind>(backend, call, from,
                         detail::route(backend.state(), call, from, to, blocks));
  }
}

/// The inverse of `dispatch`: returns each row of `in` to the place that it was dispatched from.
///
/// `in` has `plan.received().total()` elements and `out` has `plan.sent().total()`. They do not
/// overlap. It only moves rows; weighting and adding a token's results is left to your kernel.
/// Does not block; can be captured.
template <class Comm, class In, class Out>
void combine(const Comm& comm, In&& in, Out&& out, const routing& plan,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = collective::combine;
    const auto backend = detail::backend_of(comm, kind, where);
    const detail::routing_view blocks = detail::access::view(plan);
    auto call =
        detail::call_for<In, Out>(backend, in, out, kind, where, blocks.total, blocks.checksum);
    const auto from = detail::input_of(in);
    const auto to = detail::output_of(out);
    detail::submit<kind>(backend, call, detail::route(backend.state(), call, to, from, blocks), to);
  }
}

}  // namespace SPANCL_NAMESPACE
