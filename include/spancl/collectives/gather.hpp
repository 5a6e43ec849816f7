#pragma once

#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/layout.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives `root` all ranks' inputs, end to end in rank order.
///
/// `in` has the same size on all ranks, and the root's `out` has `comm.size()` times as many
/// elements. On the other ranks `out` has that size or is empty, and is not written. To work in
/// place, `in` is the root's block of `out`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void gather(const Comm& comm, In&& in, Out&& out, int root,
            std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::gather;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = from.count, .root = root});
    detail::require_sizes(backend.state(), call, from, to);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Gives `root` all ranks' inputs, which may differ in size, end to end in rank order.
///
/// All ranks pass the same `blocks`, and a rank whose count is 0 still calls. `in` has
/// `blocks.count(comm.rank())` elements, and the root's `out` has `blocks.total()`. On the other
/// ranks `out` has that size or is empty, and is not written. To work in place, `in` is the root's
/// block of `out`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void gather_v(const Comm& comm, In&& in, Out&& out, const layout& blocks, int root,
              std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::gather_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = blocks.total(), .root = root});
    detail::require_sizes(state, call, from, to, &blocks);
    call.shape = detail::access::sums_of(blocks).as_senders;
    call.balance = detail::rooted_balance(state, call, from.count, detail::access::sums_of(blocks));
    if (detail::access::is_even(blocks)) {
      detail::submit<detail::operation::gather>(backend, call, from, to);
    } else {
      detail::submit<kind>(backend, call, from, detail::place(call, to, blocks));
    }
  }
}

/// Gives `root` all ranks' inputs, which may differ in size, in one buffer for each rank.
///
/// The root's `outs` is a random-access range of `comm.size()` buffers, and `outs[r]` has the size
/// of rank r's input. The range itself is needed only until the call returns. All ranks use this
/// form, but the others' `outs` is ignored. To work in place, `in` is `outs[root]`; no other
/// buffers may overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Outs>
void gather_v(const Comm& comm, In&& in, Outs&& outs, int root,
              std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, detail::each_of<Outs>>) {
    constexpr auto kind = detail::operation::gather_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const auto from = detail::input_of(in);
    auto call =
        state.rank == root
            ? detail::call_for(backend, detail::inspect<In, detail::each_of<Outs>>(in, outs).facts,
                               detail::call{.kind = kind, .where = where, .root = root})
            : detail::call_for(backend, detail::inspect<In>(in).facts,
                               detail::call{.kind = kind, .where = where, .root = root});
    call.route = strategy::send_recv;
    detail::require_rank(state, call, "root", root);
    if (state.rank == root) {
      const auto to = detail::require_list<std::byte>(state, call, outs);
      call.balance = detail::rooted_balance(state, call, from.count, detail::sums_of(state, to));
      detail::require_own_item(state, call, "input", from.count, to[root].count);
      detail::require_lists_apart(state, call, from, to, true);
      detail::submit<kind>(backend, call, from, to);
    } else {
      call.balance = detail::rooted_balance(state, call, from.count, {});
      detail::submit<kind>(backend, call, from, detail::even_blocks<std::byte>{});
    }
  }
}

/// Does not compile, and says to write `spancl::layout(counts)`.
template <class Comm, class In, class Out, integer_range Counts, class... Rest>
void gather_v(const Comm&, In&&, Out&&, const Counts&, const Rest&...) {
  static_cast<void>(detail::accepts_as_layout<Counts>);
}

namespace detail {

template <>
struct composition<operation::gather_v> : takes<input, packed_blocks<std::byte>> {
  template <class Backend, class Blocks>
  static status run(const Backend& b, const call& c, input in, Blocks outs) {
    const bool is_root = b.state().rank == c.root;
    return launch_for_each_rank(b, c, [&](call& part, int peer) {
      return exchange_with(b, part, peer, peer == part.root ? in : input{},
                           is_root ? outs[peer] : output{});
    });
  }
};

template <>
struct composition<operation::gather> : takes<> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, output out) {
    const even_blocks<std::byte> outs{out.data, in.count, c.type.size};
    return composition<operation::gather_v>::run(b, c, in, outs);
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
