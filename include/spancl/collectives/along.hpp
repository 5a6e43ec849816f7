#pragma once

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/dimension.hpp>

#include <cstddef>
#include <source_location>

namespace spancl::inline v1 {
namespace detail {

/// The larger buffer of a call along a dimension, in which the ranks' blocks are interleaved.
template <class Byte>
struct interleaved : block<Byte> {
  std::byte* scratch;
  std::size_t slices;
};

template <>
struct composition<collective::all_gather_along> : takes<input, interleaved<std::byte>> {
  template <class Backend>
  static status run(const Backend& b, const call& c, input in, interleaved<std::byte> out) {
    const bool is_direct = out.slices <= 1 || in.count == 0;
    const output whole{is_direct ? out.data : out.scratch, out.count};
    b.complete(b.launch(tag<collective::all_gather>{}, c, in, whole));
    if (is_direct) return 0;
    const auto ranks = static_cast<std::size_t>(b.state().size);
    const std::size_t run = in.count / out.slices * c.type.size;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      b.copy(c, {out.scratch + (rank * run * out.slices), run, out.data + (rank * run), ranks * run,
                 run, out.slices});
    }
    return 0;
  }
};

template <>
struct composition<collective::reduce_scatter_along> : takes<interleaved<const std::byte>, output> {
  template <class Backend>
  static status run(const Backend& b, const call& c, interleaved<const std::byte> in, output out) {
    const bool is_direct = in.slices <= 1 || out.count == 0;
    const auto ranks = static_cast<std::size_t>(b.state().size);
    for (std::size_t rank = 0; !is_direct && rank < ranks; ++rank) {
      const std::size_t run = out.count / in.slices * c.type.size;
      b.copy(c, {in.data + (rank * run), ranks * run, in.scratch + (rank * run * in.slices), run,
                 run, in.slices});
    }
    const input whole{is_direct ? in.data : in.scratch, in.count};
    return b.launch(tag<collective::reduce_scatter>{}, c, whole, out);
  }
};

/// The checks that both calls share. `whole` is the larger buffer and `part` the smaller.
template <class WholeByte, class PartByte>
interleaved<WholeByte> interleave(communicator_state& state, const call& c, block<WholeByte> whole,
                                  block<PartByte> part, output scratch, std::size_t slices) {
  // The copies would reach the stream before the group's work.
  require_ungrouped(state, c);
  require_apart(state, c, "input and output", whole, part);
  if (slices > 1) {
    if (scratch.count < whole.count) {
      refuse(state, c, "scratch has ", scratch.count, " elements, but needs ", whole.count);
    }
    scratch.count = whole.count;
    require_apart(state, c, "scratch and the larger buffer", scratch, whole);
    require_apart(state, c, "scratch and the smaller buffer", scratch, part);
  }
  return {whole, scratch.data, slices};
}

}  // namespace detail

/// Gives every rank the concatenation of all ranks' tensors along a dimension of the input's shape.
///
/// `in` has `along.total()` elements and `out` has `comm.size()` times as many. `scratch` has at
/// least as many as `out`, but is unused if `along.outer()` is 1. None of the three overlap.
/// Does not block; can be captured, but not grouped.
template <class Comm, class In, class Out, class Scratch>
void all_gather_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                      const dimension& along,
                      std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    if constexpr (detail::accepts<Comm, In, Scratch>) {
      constexpr auto kind = collective::all_gather_along;
      const auto backend = detail::backend_of(comm, kind, where);
      auto& state = backend.state();
      const auto from = detail::input_of(in);
      const auto to = detail::output_of(out);
      auto call = detail::make_call<detail::value_t<In>>(kind, where, from.count,
                                                         static_cast<int>(along.outer()));
      detail::require_count(state, call, "input", from.count, "the shape has", along.total());
      detail::require_count_per_rank(state, call, "output", to.count, from.count);
      detail::submit<kind>(
          backend, call, from,
          detail::interleave(state, call, to, from, detail::output_of(scratch), along.outer()));
    }
  }
}

/// Reduces all ranks' tensors, cuts the result evenly along a dimension of the input's shape, and
/// gives rank r the r-th piece.
///
/// `in` has `along.total()` elements, `comm.size()` times as many as `out`. `scratch` has at least
/// as many as `in`, but is unused if `along.outer()` is 1. None of the three overlap.
/// Does not block; can be captured, but not grouped.
template <class Comm, class In, class Out, class Scratch, class Op>
void reduce_scatter_along(const Comm& comm, In&& in, Out&& out, Scratch&& scratch,
                          const dimension& along, const Op& op,
                          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out, Op>) {
    if constexpr (detail::accepts<Comm, In, Scratch>) {
      constexpr auto kind = collective::reduce_scatter_along;
      const auto backend = detail::backend_of(comm, kind, where);
      auto& state = backend.state();
      const auto from = detail::input_of(in);
      const auto to = detail::output_of(out);
      auto call = detail::make_call<detail::value_t<In>>(kind, where, to.count,
                                                         static_cast<int>(along.outer()), op);
      detail::require_count(state, call, "input", from.count, "the shape has", along.total());
      if (along.extent() % static_cast<std::size_t>(state.size) != 0) {
        detail::refuse(state, call, "the dimension's extent is ", along.extent(),
                       ", which does not divide evenly among ", state.size, " ranks");
      }
      detail::require_count_per_rank(state, call, "input", from.count, to.count);
      detail::submit<kind>(
          backend, call,
          detail::interleave(state, call, from, to, detail::output_of(scratch), along.outer()), to);
    }
  }
}

}  // namespace spancl::inline v1
