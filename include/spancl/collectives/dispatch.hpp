#pragma once

#include <spancl/collectives/detail/packed/routed.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/collectives/exchange_routing.hpp>
#include <spancl/core/routing.hpp>

#include <source_location>
#include <tuple>

namespace SPANCL_NAMESPACE {
namespace detail {

/// Both calls in both forms. They differ only in which buffer holds the tokens.
template <operation Kind, bool IsFused, class In, class Out, class Comm>
void call_routed(const Comm& comm, std::remove_reference_t<In>& in,
                 std::remove_reference_t<Out>& out, const routing& plan,
                 std::source_location where) {
  if constexpr (accepts<Comm, In, Out>) {
    auto b = backend_of(comm, Kind, where);
    const routing_view blocks = access::view(plan);
    auto [from, to, facts] = inspect<In, Out>(in, out);
    auto c = call_for(b, facts,
                      call{.kind = Kind,
                           .where = where,
                           .count = blocks.total,
                           .shape = blocks.checksum,
                           .balance = blocks.balance,
                           .is_fused = IsFused});
    constexpr bool is_dispatch = Kind == operation::dispatch;
    const std::tuple sides{from, to};
    const auto tokens = std::get<is_dispatch ? 0 : 1>(sides);
    const auto experts = std::get<is_dispatch ? 1 : 0>(sides);
    require_routable(b.state(), c, tokens, experts, blocks);
    if constexpr (!IsFused) {
      submit<Kind>(b, c,
                   route(c, from, is_dispatch ? *blocks.sent : *blocks.received, blocks.ranks),
                   route(c, to, is_dispatch ? *blocks.received : *blocks.sent, blocks.ranks));
    } else if constexpr (explain<has_local_work<decltype(b)> ? fault::none : fault::needs_nvcc>()) {
      submit_fused(b, c, operand(from), operand(to), tokens, experts, blocks);
    }
  }
}

}  // namespace detail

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
  detail::call_routed<detail::operation::dispatch, false, In, Out>(comm, in, out, plan, where);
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
  detail::call_routed<detail::operation::combine, false, In, Out>(comm, in, out, plan, where);
}

/// Runs `dispatch` with one transfer for each peer, through scratch as large as `out`. The rules
/// are the same, and see `fused`.
template <class Comm, class In, class Out, detail::parts_of<routing> Plan>
void dispatch(const Comm& comm, In&& in, Out&& out, const fused<Plan>& plan,
              std::source_location where = std::source_location::current()) {
  detail::call_routed<detail::operation::dispatch, true, In, Out>(comm, in, out, plan.parts(),
                                                                  where);
}

/// Runs `combine` with one transfer for each peer, through scratch as large as `in`. The rules are
/// the same, and see `fused`.
template <class Comm, class In, class Out, detail::parts_of<routing> Plan>
void combine(const Comm& comm, In&& in, Out&& out, const fused<Plan>& plan,
             std::source_location where = std::source_location::current()) {
  detail::call_routed<detail::operation::combine, true, In, Out>(comm, in, out, plan.parts(),
                                                                 where);
}

}  // namespace SPANCL_NAMESPACE
