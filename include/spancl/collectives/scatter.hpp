#pragma once

#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/layout.hpp>

#include <cstddef>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives rank r the r-th block of the input of `root`.
///
/// `in` has `comm.size()` times the elements of `out`; on other ranks than the root it may be
/// empty, and is not read. In place, `out` is the root's block of `in`; otherwise they do not
/// overlap. Does not block; can be captured.
template <class Comm, class In, class Out>
void scatter(const Comm& comm, In&& in, Out&& out, int root,
             std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = collective::scatter;
    const auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto from = detail::input_of(in);
    const auto to = detail::output_of(out);
    auto call = detail::call_for<In, Out>(backend, in, out, kind, where, to.count, root);
    detail::require_rank(state, call, "root");
    if (!detail::is_omitted(state, call, from.count)) {
      detail::require_count_per_rank(state, call, "input", from.count, to.count);
    }
    if (state.rank != root) from = {};
    detail::require_apart_or_at(state, call, to, from, to.count * static_cast<std::size_t>(root));
    detail::submit<kind>(backend, call, from, to);
  }
}

/// `scatter` with a count for each rank. All ranks pass the same layout.
///
/// `in` has `blocks.total()` elements and `out` has `blocks.count(comm.rank())`.
template <class Comm, class In, class Out>
void scatter_v(const Comm& comm, In&& in, Out&& out, const layout& blocks, int root,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = collective::scatter_v;
    const auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto from = detail::input_of(in);
    const auto to = detail::output_of(out);
    auto call = detail::call_for<In, Out>(backend, in, out, kind, where, blocks.total(), root);
    detail::require_rank(state, call, "root");
    const std::size_t offset = detail::require_own_block(state, call, "output", to.count, blocks);
    if (!detail::is_omitted(state, call, from.count)) {
      detail::require_total(state, call, "input", from.count, blocks);
    }
    if (state.rank != root) from = {};
    detail::require_apart_or_at(state, call, to, from, offset);
    if (detail::access::is_even(blocks)) {
      detail::submit<collective::scatter>(backend, call, from, to);
    } else {
      detail::submit<kind>(backend, call, detail::place(call, from, blocks), to);
    }
  }
}

/// `scatter` from one buffer per rank. `ins[r]` has the size of rank r's output; on other ranks
/// than the root `ins` is ignored. In place, `out` is `ins[root]`; otherwise it overlaps no input.
template <class Comm, class Ins, class Out>
void scatter_v(const Comm& comm, Ins&& ins, Out&& out, int root,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, detail::each_of<Ins>, Out>) {
    constexpr auto kind = collective::scatter_v;
    const auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const auto to = detail::output_of(out);
    auto call = state.rank == root ? detail::call_for<detail::each_of<Ins>, Out>(
                                         backend, ins, out, kind, where, 0, root)
                                   : detail::call_for<detail::absent, Out>(
                                         backend, detail::absent{}, out, kind, where, 0, root);
    call.route = strategy::send_recv;
    detail::require_rank(state, call, "root");
    if (state.rank == root) {
      const auto from = detail::require_list<const std::byte>(state, call, ins);
      detail::require_own_item(state, call, "output", to.count, from[root].count);
      detail::require_lists_apart(state, call, from, to, true);
      detail::submit<kind>(backend, call, from, to);
    } else {
      detail::submit<kind>(backend, call, detail::even_blocks<const std::byte>{}, to);
    }
  }
}

namespace detail {

template <>
struct composition<collective::scatter_v> : takes<packed_blocks<const std::byte>, output> {
  template <class Backend, class Blocks>
  static status run(const Backend& b, const call& c, Blocks ins, output out) {
    const bool is_root = b.state().rank == c.root;
    return batch_over_ranks(b, c, [&](const call& part, int peer) {
      return exchange_with(b, part, is_root ? ins[peer] : input{}, peer == c.root ? out : output{});
    });
  }
};

template <>
struct composition<collective::scatter> : takes<> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, output out) {
    const even_blocks<const std::byte> ins{in.data, out.count, c.type.size};
    return composition<collective::scatter_v>::run(b, c, ins, out);
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
