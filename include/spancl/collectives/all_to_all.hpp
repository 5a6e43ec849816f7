#pragma once

#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/layout.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Sends the r-th block of `in` to rank r, and receives the r-th block of `out` from it.
///
/// `in` and `out` have one size, which is a multiple of `comm.size()` and the same on all ranks.
/// They must not overlap, since there is no in-place form.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void all_to_all(const Comm& comm, In&& in, Out&& out,
                std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::all_to_all;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where, from.count});
    if (from.count % static_cast<std::size_t>(state.size) != 0) [[unlikely]] {
      detail::refuse(state, call, "input has ", from.count,
                     " elements, which do not divide evenly among ", state.size, " ranks");
    }
    detail::require_count(state, call, "output", to.count, "the input has", from.count);
    detail::require_apart(state, call, "input and output", from, to);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Exchanges blocks of any size between all pairs of ranks.
///
/// This rank sends `in_blocks.count(r)` elements to rank r, and receives `out_blocks.count(r)` from
/// it. `exchange_layout(comm, in_blocks)` returns the right `out_blocks`. `in` has
/// `in_blocks.total()` elements, and `out` has `out_blocks.total()`. They must not overlap, since
/// there is no in-place form.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void all_to_all_v(const Comm& comm, In&& in, Out&& out, const layout& in_blocks,
                  const layout& out_blocks,
                  std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::all_to_all_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where});
    detail::require_entries(state, call, "the input layout", in_blocks.size());
    detail::require_entries(state, call, "the output layout", out_blocks.size());
    detail::require_total(state, call, "input", from.count, in_blocks);
    detail::require_total(state, call, "output", to.count, out_blocks);
    detail::require_own_transfer(state, call, in_blocks.count(state.rank),
                                 out_blocks.count(state.rank));
    detail::require_apart(state, call, "input and output", from, to);
    call.balance = detail::balance_of(state.rank, detail::access::sums_of(in_blocks),
                                      detail::access::sums_of(out_blocks));
    // Never the even collective: this rank's counts being equal says nothing of the others'.
    detail::submit<kind>(backend, call, detail::place(call, from, in_blocks),
                         detail::place(call, to, out_blocks));
  }
}

/// Sends `ins[r]` to rank r and receives `outs[r]` from it, for every rank r.
///
/// `ins` and `outs` are random-access ranges of `comm.size()` buffers, and are themselves needed
/// only until the call returns. `outs[r]` has the size of the buffer that rank r sends to this
/// rank. All ranks use this form. Inputs may overlap each other, but an output must not overlap any
/// other buffer, since there is no in-place form.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Ins, class Outs>
void all_to_all_v(const Comm& comm, Ins&& ins, Outs&& outs,
                  std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, detail::each_of<Ins>, detail::each_of<Outs>>) {
    constexpr auto kind = detail::operation::all_to_all_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto call = detail::call_for(
        backend, detail::inspect<detail::each_of<Ins>, detail::each_of<Outs>>(ins, outs).facts,
        {kind, where});
    call.route = strategy::send_recv;
    const auto from = detail::require_list<const std::byte>(state, call, ins);
    const auto to = detail::require_list<std::byte>(state, call, outs);
    detail::require_own_transfer(state, call, from[state.rank].count, to[state.rank].count);
    detail::require_lists_apart(state, call, from, to, false);
    call.balance =
        detail::balance_of(state.rank, detail::sums_of(state, from), detail::sums_of(state, to));
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Does not compile, and says to write `spancl::layout(counts)`.
template <class Comm, class In, class Out, class Sent, class Received, class... Rest>
  requires integer_range<Sent> || integer_range<Received>
void all_to_all_v(const Comm&, In&&, Out&&, const Sent&, const Received&, const Rest&...) {
  static_cast<void>(detail::accepts_as_layout<Sent>);
}

namespace detail {

template <>
struct composition<operation::all_to_all_v>
    : takes<packed_blocks<const std::byte>, packed_blocks<std::byte>> {
  template <class Backend, class Ins, class Outs>
  static status run(const Backend& b, const call& c, Ins ins, Outs outs) {
    return launch_for_each_rank(b, c, [&](call& part, int peer) {
      return exchange_with(b, part, peer, ins[peer], outs[peer]);
    });
  }
};

template <>
struct composition<operation::all_to_all> : takes<> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, output out) {
    const std::size_t each = in.count / static_cast<std::size_t>(b.state().size);
    return composition<operation::all_to_all_v>::run(
        b, c, even_blocks<const std::byte>{in.data, each, c.type.size},
        even_blocks<std::byte>{out.data, each, c.type.size});
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
