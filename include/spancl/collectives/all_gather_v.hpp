#pragma once

#include <spancl/collectives/detail/packed/call.hpp>
#include <spancl/collectives/exchange_layout.hpp>
#include <spancl/core/any_span.hpp>
#include <spancl/core/layout.hpp>

#include <concepts>
#include <cstddef>
#include <optional>
#include <source_location>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE {

/// Gives every rank all ranks' inputs, which may differ in size, end to end in rank order.
///
/// All ranks pass the same `blocks` and `route`, and a rank whose count is 0 still calls. `in` has
/// `blocks.count(comm.rank())` elements, and `out` has `blocks.total()`. To work in place, `in` is
/// this rank's block of `out`; otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline void all_gather_v(
    const Comm& comm, In&& in, Out&& out, const layout& blocks, strategy route,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::all_gather_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(backend, facts, {kind, where, blocks.total()});
    call.route = route;
    call.shape = detail::access::sums_of(blocks).as_senders;
    detail::require_sizes(backend.state(), call, from, to, &blocks);
    if (route == strategy::automatic && detail::access::is_even(blocks)) {
      detail::submit<detail::operation::all_gather>(backend, call, from, to);
    } else {
      detail::submit<kind>(backend, call, from, detail::place(call, to, blocks));
    }
  }
}

/// Gathers by a layout with `strategy::automatic`, under the rules of the overload above.
template <class Comm, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline void all_gather_v(
    const Comm& comm, In&& in, Out&& out, const layout& blocks,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    spancl::all_gather_v(comm, std::forward<In>(in), std::forward<Out>(out), blocks,
                         strategy::automatic, where);
  }
}

/// Gives every rank all ranks' inputs, which may differ in size, in one buffer for each rank.
///
/// `outs` is a random-access range of `comm.size()` buffers, and `outs[r]` has the size of rank r's
/// input. The range itself is needed only until the call returns. All ranks use this form, with the
/// same `route`. To work in place, `in` is `outs[comm.rank()]`; no other buffers may overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Outs>
  requires(!std::convertible_to<Outs, std::source_location>)
void all_gather_v(const Comm& comm, In&& in, Outs&& outs, strategy route,
                  std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, detail::each_of<Outs>>) {
    constexpr auto kind = detail::operation::all_gather_v;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const auto from = detail::input_of(in);
    auto call =
        detail::call_for(backend, detail::inspect<In, detail::each_of<Outs>>(in, outs).facts,
                         {kind, where, detail::total_of(outs)});
    call.route = route == strategy::automatic ? strategy::broadcasts : route;
    const auto to = detail::require_list<std::byte>(state, call, outs);
    call.shape = detail::sums_of(state, to).as_senders;
    detail::require_own_item(state, call, "input", from.count, to[state.rank].count);
    detail::require_lists_apart(state, call, from, to, true);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Gathers into one buffer for each rank with `strategy::automatic`, under the rules of the
/// overload above.
template <class Comm, class In, class Outs>
  requires(!std::convertible_to<Outs, std::source_location>)
void all_gather_v(const Comm& comm, In&& in, Outs&& outs,
                  std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, detail::each_of<Outs>>) {
    spancl::all_gather_v(comm, std::forward<In>(in), std::forward<Outs>(outs), strategy::automatic,
                         where);
  }
}

namespace detail {

/// Throws on all ranks if one has no memory, since the others would wait for it.
template <class T, class Comm, class Backend>
auto allocate_on_all(const Comm& comm, const Backend& b, const call& c, std::size_t count) {
  std::optional<decltype(b.template allocate<T>(count))> made;
  try {
    made.emplace(b.template allocate<T>(count));
  } catch (const backend_error& failure) {
    static_cast<void>(spancl::exchange_layout(comm, 1, c.where));
    throw backend_error(b.state().message(c, failure.what()), failure.code());
  }
  const layout failures = spancl::exchange_layout(comm, 0, c.where);
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (failures.count(rank) == 0) continue;
    throw backend_error(b.state().message(
        c,
        concat("rank ", rank, " has no memory for the result, of ", count * sizeof(T), " bytes")));
  }
  return std::move(*made);
}

}  // namespace detail

/// The result of the `all_gather_v` that allocates its output.
template <class Buffer>
struct gathered {
  /// The elements of all ranks, in rank order.
  Buffer data;
  /// How many of the elements came from each rank.
  layout blocks;
};

/// Learns every rank's count, allocates the output, and returns all ranks' inputs as a `gathered`.
///
/// `in` may have any size, and there is no in-place form. The output is a `device_buffer` on the
/// GPU backend, and a `std::vector` on the host backend (an `mpi::bool_vector` for `bool`). It
/// holds `std::byte`s if the type of `in` is known only at run time, and the layout then still
/// counts elements. If one rank has no memory for it, all throw `backend_error`, and `comm` stays
/// usable. The call blocks until the data has arrived, and cannot be grouped or captured.
template <class Comm, class In>
[[nodiscard]] auto all_gather_v(const Comm& comm, In&& in,
                                std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In>) {
    constexpr auto kind = detail::operation::all_gather_v;
    const auto backend = detail::backend_of(comm, kind, where);
    auto call = detail::call_for(backend, detail::inspect<In>(in).facts, {kind, where});
    detail::begin_blocking(backend, call);
    const layout blocks = spancl::exchange_layout(comm, detail::count_of(in), where);
    if constexpr (std::is_void_v<detail::value_t<In>>) {
      const std::size_t bytes = blocks.scaled(call.type.size, where).total();
      gathered result{detail::allocate_on_all<std::byte>(comm, backend, call, bytes), blocks};
      const any_span out(result.data.data(), blocks.total(), detail::dtype_in(in));
      spancl::all_gather_v(comm, in, out, blocks, where);
      backend.wait(call);
      return result;
    } else {
      gathered result{
          detail::allocate_on_all<detail::value_t<In>>(comm, backend, call, blocks.total()),
          blocks};
      spancl::all_gather_v(comm, in, result.data, blocks, where);
      backend.wait(call);
      return result;
    }
  }
}

/// Does not compile, and says to write `spancl::layout(counts)`.
template <class Comm, class In, class Out, integer_range Counts, class... Rest>
void all_gather_v(const Comm&, In&&, Out&&, const Counts&, const Rest&...) {
  static_cast<void>(detail::accepts_as_layout<Counts>);
}

/// Runs the call with a layout as one all-gather, of blocks that are padded to the longest and
/// aligned. That gains where the counts are nearly equal. The rules are the same, and see `fused`.
template <class Comm, class In, class Out, detail::parts_of<layout> Blocks>
void all_gather_v(const Comm& comm, In&& in, Out&& out, const fused<Blocks>& blocks,
                  std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    detail::call_packed<In, Out>(comm, {detail::operation::all_gather_v, where}, in, out,
                                 detail::absent{}, &blocks.parts());
  }
}

namespace detail {

template <>
struct composition<operation::all_gather_v> : takes<input, packed_blocks<std::byte>> {
  template <class Backend, class Blocks>
  [[SPANCL_DETAIL_INLINE]] static status run(const Backend& b, const call& c, input in,
                                             Blocks outs) {
    if (c.route == strategy::send_recv) {
      return launch_for_each_rank(
          b, c, [&](call& part, int peer) { return exchange_with(b, part, peer, in, outs[peer]); });
    }
    // Only a broadcast's root reads the input, so each is given the same one.
    return launch_for_each_rank(b, c, [&](call& part, int root) {
      part.root = root;
      const output out = outs[root];
      return out.count != 0 ? b.launch(tag<operation::broadcast>{}, part, in, out) : 0;
    });
  }
};

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
