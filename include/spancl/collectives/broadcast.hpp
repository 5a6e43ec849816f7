#pragma once

#include <spancl/collectives/detail/packed/call.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE {

/// Copies the input of `root` to the output of every rank, the root included.
///
/// `out` has the same size on all ranks, and so has the root's `in`. On the other ranks `in` has
/// that size or is empty, and is not read. To work in place, `in` and `out` are the same buffer;
/// otherwise they must not overlap.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void broadcast(const Comm& comm, In&& in, Out&& out, int root,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::is_packed<In, Out>) {
    detail::call_packed<In, Out>(
        comm, detail::call{.kind = detail::operation::broadcast, .where = where, .root = root}, in,
        out);
  } else if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::broadcast;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = to.count, .root = root});
    detail::require_sizes(backend.state(), call, to, from);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Copies the buffer of `root` over that of every other rank.
///
/// `inout` has the same size on all ranks.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Buffer>
void broadcast(const Comm& comm, Buffer&& inout, int root,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_any_form<Comm, Buffer, Buffer>()) {
    spancl::broadcast(comm, static_cast<Buffer&&>(inout), inout, root, where);
  }
}

}  // namespace SPANCL_NAMESPACE
