#pragma once

#include <spancl/collectives/detail/packed/call.hpp>
#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/core/layout.hpp>

#include <concepts>
#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Reduces all ranks' inputs element-wise, and gives each rank its block of the result, which may
/// differ in size.
///
/// All ranks pass the same `blocks`, and a rank whose count is 0 still calls. `in` has
/// `blocks.total()` elements, and `out` has `blocks.count(comm.rank())`. To work in place, `out` is
/// this rank's block of `in`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out, class Op>
  requires(!std::convertible_to<Op, std::source_location>)
void reduce_scatter_v(const Comm& comm, In&& in, Out&& out, const layout& blocks, const Op& op,
                      std::source_location where = std::source_location::current()) {
  if constexpr (detail::is_in_rank_order<Op> && !detail::is_packed<In, Out>) {
    detail::call_packed<In, Out>(comm, {detail::operation::reduce_scatter_v, where}, in, out, op,
                                 &blocks);
  } else if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = detail::operation::reduce_scatter_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where, blocks.total()}, op);
    call.shape = detail::access::sums_of(blocks).as_senders;
    detail::require_sizes(backend.state(), call, to, from, &blocks);
    if (detail::access::is_even(blocks)) {
      detail::submit<detail::operation::reduce_scatter>(backend, call, from, to);
    } else {
      detail::submit<kind>(backend, call, detail::place(call, from, blocks), to);
    }
  }
}

/// Runs the call above as one reduce-scatter, of blocks that are padded to the longest and aligned.
/// That gains where the counts are nearly equal. The rules are the same, and see `fused`.
template <class Comm, class In, class Out, detail::parts_of<layout> Blocks, class Op>
void reduce_scatter_v(const Comm& comm, In&& in, Out&& out, const fused<Blocks>& blocks,
                      const Op& op, std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    detail::call_packed<In, Out>(comm, {detail::operation::reduce_scatter_v, where}, in, out, op,
                                 &blocks.parts());
  }
}

/// Gives rank r the element-wise reduction of all ranks' `ins[r]`.
///
/// `ins` is a random-access range of `comm.size()` buffers, and `ins[r]` has the size of rank r's
/// output. The range itself is needed only until the call returns. All ranks use this form. Inputs
/// may overlap each other. To work in place, `out` is `ins[comm.rank()]`; otherwise it must not
/// overlap any input.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Ins, class Out, class Op>
void reduce_scatter_v(const Comm& comm, Ins&& ins, Out&& out, const Op& op,
                      std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, detail::each_of<Ins>, Out, Op>) {
    constexpr auto kind = detail::operation::reduce_scatter_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const auto to = detail::output_of(out);
    auto call =
        detail::call_for(backend, detail::inspect<detail::each_of<Ins>, Out>(ins, out).facts,
                         {kind, where, detail::total_of(ins)}, op);
    call.route = strategy::broadcasts;
    const auto from = detail::require_list<const std::byte>(state, call, ins);
    call.shape = detail::sums_of(state, from).as_senders;
    detail::require_own_item(state, call, "output", to.count, from[state.rank].count);
    detail::require_lists_apart(state, call, from, to, true);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Does not compile, and says to write `spancl::layout(counts)`.
template <class Comm, class In, class Out, integer_range Counts, class... Rest>
void reduce_scatter_v(const Comm&, In&&, Out&&, const Counts&, const Rest&...) {
  static_cast<void>(detail::accepts_as_layout<Counts>);
}

namespace detail {

template <>
struct composition<operation::reduce_scatter_v> : takes<packed_blocks<const std::byte>, output> {
  template <class Backend, class Blocks>
  static status run(const Backend& b, const call& c, Blocks ins, output out) {
    // Only a reduce's root writes the output, so one pointer serves them all.
    return launch_for_each_rank(b, c, [&](call& part, int root) {
      part.root = root;
      const input in = ins[root];
      return in.count != 0 ? b.launch(tag<operation::reduce>{}, part, in, out) : 0;
    });
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
