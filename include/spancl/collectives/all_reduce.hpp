#pragma once

#include <spancl/collectives/submit.hpp>

#include <source_location>

namespace spancl::inline v1 {

/// Gives every rank the element-wise reduction of all ranks' inputs.
///
/// `in` and `out` have one size, and are the same buffer or do not overlap.
/// Does not block; can be captured.
template <class Comm, class In, class Out, detail::not_a_location Op>
[[gnu::always_inline]] inline void all_reduce(
    const Comm& comm, In&& in, Out&& out, const Op& op,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = collective::all_reduce;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto from = detail::input_of(in);
    const auto to = detail::output_of(out);
    const auto call = detail::make_call<detail::value_t<In>>(kind, where, from.count, 0, op);
    detail::require_count(backend.state(), call, "output", to.count, "the input has", from.count);
    detail::require_apart_or_at(backend.state(), call, from, to, 0);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// The same, in place.
template <class Comm, class Buffer, class Op>
[[gnu::always_inline]] inline void all_reduce(
    const Comm& comm, Buffer&& inout, const Op& op,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, Buffer, Buffer, Op>) {
    spancl::all_reduce(comm, inout, inout, op, where);
  }
}

}  // namespace spancl::inline v1
