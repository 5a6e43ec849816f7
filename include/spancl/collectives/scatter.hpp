#pragma once

#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/layout.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives rank r the r-th block of the input of `root`.
///
/// `out` has the same size on all ranks, and the root's `in` has `comm.size()` times as many
/// elements. On the other ranks `in` has that size or is empty, and is not read. To work in place,
/// `out` is the root's block of `in`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void scatter(const Comm& comm, In&& in, Out&& out, int root,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::scatter;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = to.count, .root = root});
    detail::require_sizes(backend.state(), call, to, from);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Gives each rank its block of the input of `root`, where the blocks may differ in size.
///
/// All ranks pass the same `blocks`, and a rank whose count is 0 still calls. `out` has
/// `blocks.count(comm.rank())` elements, and the root's `in` has `blocks.total()`. On the other
/// ranks `in` has that size or is empty, and is not read. To work in place, `out` is the root's
/// block of `in`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void scatter_v(const Comm& comm, In&& in, Out&& out, const layout& blocks, int root,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::scatter_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = blocks.total(), .root = root});
    detail::require_sizes(state, call, to, from, &blocks);
    call.shape = detail::access::sums_of(blocks).as_senders;
    call.balance = detail::rooted_balance(state, call, to.count, detail::access::sums_of(blocks));
    if (detail::access::is_even(blocks)) {
      detail::submit<detail::operation::scatter>(backend, call, from, to);
    } else {
      detail::submit<kind>(backend, call, detail::place(call, from, blocks), to);
    }
  }
}

/// Gives rank r the buffer `ins[r]` of `root`.
///
/// The root's `ins` is a random-access range of `comm.size()` buffers, and `ins[r]` has the size of
/// rank r's output. The range itself is needed only until the call returns. All ranks use this
/// form, but the others' `ins` is ignored. Inputs may overlap each other. To work in place, `out`
/// is `ins[root]`; otherwise it must not overlap any input.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Ins, class Out>
void scatter_v(const Comm& comm, Ins&& ins, Out&& out, int root,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, detail::each_of<Ins>, Out>) {
    constexpr auto kind = detail::operation::scatter_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const auto to = detail::output_of(out);
    auto call =
        state.rank == root
            ? detail::call_for(backend, detail::inspect<detail::each_of<Ins>, Out>(ins, out).facts,
                               detail::call{.kind = kind, .where = where, .root = root})
            : detail::call_for(backend,
                               detail::inspect<detail::absent, Out>(detail::absent{}, out).facts,
                               detail::call{.kind = kind, .where = where, .root = root});
    call.route = strategy::send_recv;
    detail::require_rank(state, call, "root", root);
    if (state.rank == root) {
      const auto from = detail::require_list<const std::byte>(state, call, ins);
      call.balance = detail::rooted_balance(state, call, to.count, detail::sums_of(state, from));
      detail::require_own_item(state, call, "output", to.count, from[root].count);
      detail::require_lists_apart(state, call, from, to, true);
      detail::submit<kind>(backend, call, from, to);
    } else {
      call.balance = detail::rooted_balance(state, call, to.count, {});
      detail::submit<kind>(backend, call, detail::even_blocks<const std::byte>{}, to);
    }
  }
}

/// Does not compile, and says to write `spancl::layout(counts)`.
template <class Comm, class In, class Out, integer_range Counts, class... Rest>
void scatter_v(const Comm&, In&&, Out&&, const Counts&, const Rest&...) {
  static_cast<void>(detail::accepts_as_layout<Counts>);
}

namespace detail {

template <>
struct composition<operation::scatter_v> : takes<packed_blocks<const std::byte>, output> {
  template <class Backend, class Blocks>
  static status run(const Backend& b, const call& c, Blocks ins, output out) {
    const bool is_root = b.state().rank == c.root;
    return launch_for_each_rank(b, c, [&](call& part, int peer) {
      return exchange_with(b, part, peer, is_root ? ins[peer] : input{},
                           peer == part.root ? out : output{});
    });
  }
};

template <>
struct composition<operation::scatter> : takes<> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, output out) {
    const even_blocks<const std::byte> ins{in.data, out.count, c.type.size};
    return composition<operation::scatter_v>::run(b, c, ins, out);
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
