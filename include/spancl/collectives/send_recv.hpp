#pragma once

#include <spancl/collectives/detail/transfer_pair.hpp>
#include <spancl/collectives/detail/value_rules.hpp>

#include <limits>
#include <source_location>

namespace SPANCL_NAMESPACE {

/// Stands for the missing neighbour at the end of a pipeline or the edge of a grid. A transfer with
/// it does nothing, and its buffer is not touched. Any other negative peer is an error.
inline constexpr int no_peer = std::numeric_limits<int>::min();

/// Sends `in` to `peer`, whose matching `recv` has the same size and type.
///
/// Messages between two ranks match in order, and an empty one is still a message. `peer` may be
/// `no_peer`. Transfers that wait for each other must be in one `grouped` call. So must those from
/// a rank to itself, whose sends and receives must match in order and size.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In>
void send(const Comm& comm, In&& in, int peer,
          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In>) {
    constexpr auto kind = detail::operation::send;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<In>(in);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = from.count, .peer = peer});
    if (peer == no_peer) return backend.state().require_usable(call);
    detail::require_peer(backend.state(), call, "peer", peer);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Receives into `out` what `peer` sends, which has the same size and type.
///
/// The rules of `send` for order and grouping apply, and `peer` may be `no_peer`.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class Out>
void recv(const Comm& comm, Out&& out, int peer,
          std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, detail::absent, Out>) {
    constexpr auto kind = detail::operation::recv;
    auto backend = detail::backend_of(comm, kind, where);
    auto [from, to, facts] = detail::inspect<detail::absent, Out>(detail::absent{}, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = to.count, .peer = peer});
    if (peer == no_peer) return backend.state().require_usable(call);
    detail::require_peer(backend.state(), call, "peer", peer);
    detail::submit<kind>(backend, call, from, to);
  }
}

/// Sends `in` to the rank `to` and receives `out` from the rank `from`, together, so that a ring of
/// such calls cannot deadlock.
///
/// Each half matches a `send`, a `recv` or a half of another `send_recv` of the same size, and the
/// rules of `send` apply to it. Either rank may be `no_peer`, and both may be this rank. If both
/// buffers are used they must not overlap, since there is no in-place form.
/// On the GPU backend the call does not block, and can be captured.
template <class Comm, class In, class Out>
void send_recv(const Comm& comm, In&& in, Out&& out, int to, int from,
               std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm, In, Out>) {
    constexpr auto kind = detail::operation::send_recv;
    auto backend = detail::backend_of(comm, kind, where);
    auto& state = backend.state();
    auto [input, output, facts] = detail::inspect<In, Out>(in, out);
    auto call = detail::call_for(
        backend, facts,
        detail::call{.kind = kind, .where = where, .count = input.count, .peer = to});
    const detail::peer_block<const std::byte> sent{input, to, facts.in_shape()};
    const detail::peer_block<std::byte> received{output, from, facts.out_shape()};
    if (to == state.rank && from == state.rank) {
      detail::require_own_transfer(state, call, sent.count, received.count);
    } else {
      if (to != no_peer) detail::require_peer(state, call, "the destination", to);
      call.peer = from;
      if (from != no_peer) detail::require_peer(state, call, "the source", from);
    }
    if (to != no_peer && from != no_peer) {
      detail::require_apart(state, call, "input and output", sent, received);
      detail::submit_pair(backend, call, sent, received);
    } else if (to != no_peer) {
      detail::submit_half(decltype(backend)(backend), call.copy(), detail::peer_block(sent));
    } else if (from != no_peer) {
      detail::submit_half(decltype(backend)(backend), call.copy(), detail::peer_block(received));
    } else {
      state.require_usable(call);
    }
  }
}

}  // namespace SPANCL_NAMESPACE
