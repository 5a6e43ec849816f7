#pragma once

#include <spancl/collectives/detail/value_rules.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE {

/// Gives `root` the element-wise reduction of all ranks' inputs.
///
/// `out` has the size of `in`; on other ranks than the root it may be empty, and is not written.
/// They are the same buffer or do not overlap. Does not block; can be captured.
template <class Comm, class In, class Out, class Op>
void reduce(const Comm& comm, In&& in, Out&& out, const Op& op, int root,
            std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out, Op>) {
    constexpr auto kind = collective::reduce;
    const auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    const auto from = detail::input_of(in);
    auto to = detail::output_of(out);
    auto call = detail::call_for<In, Out>(backend, in, out, kind, where, from.count, root, op);
    detail::require_rank(state, call, "root");
    if (!detail::is_omitted(state, call, to.count)) {
      detail::require_count(state, call, "output", to.count, "the input has", from.count);
    }
    if (state.rank != root) to = {};
    detail::require_apart_or_at(state, call, from, to, 0);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// The same, in place. On other ranks than the root, `inout` is only read.
template <class Comm, class Buffer, class Op>
void reduce(const Comm& comm, Buffer&& inout, const Op& op, int root,
            std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, Buffer, Buffer, Op>) {
    spancl::reduce(comm, static_cast<Buffer&&>(inout), inout, op, root, where);
  }
}

}  // namespace SPANCL_NAMESPACE
