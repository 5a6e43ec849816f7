#pragma once

#include <spancl/collectives/detail/value_rules.hpp>

#include <source_location>

namespace SPANCL_NAMESPACE {
/// Sends `in` to `peer`, whose matching `recv` has the same size and type.
///
/// Messages between two ranks match in order, and an empty one is still a message. Transfers that
/// wait for each other must share a `grouped` call. Does not block; can be captured.
template <class Comm, class In>
void send(const Comm& comm, In&& in, int peer,
          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In>) {
    constexpr auto kind = collective::send;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto from = detail::input_of(in);
    auto call = detail::call_for<In, detail::absent>(backend, in, detail::absent{}, kind, where,
                                                     from.count, peer);
    detail::require_peer(backend.state(), call);
    detail::submit<kind>(backend, call, from, detail::output{});
  }
}

/// Receives into `out` what `peer` sends. The rules of `send` apply.
template <class Comm, class Out>
void recv(const Comm& comm, Out&& out, int peer,
          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, detail::absent, Out>) {
    constexpr auto kind = collective::recv;
    const auto backend = detail::backend_of(comm, kind, where);
    const auto to = detail::output_of(out);
    auto call = detail::call_for<detail::absent, Out>(backend, detail::absent{}, out, kind, where,
                                                      to.count, peer);
    detail::require_peer(backend.state(), call);
    detail::submit<kind>(backend, call, detail::input{}, to);
  }
}

}  // namespace SPANCL_NAMESPACE
