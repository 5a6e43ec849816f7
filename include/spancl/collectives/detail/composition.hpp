#pragma once

// How a collective is built from a backend's primitives.

#include <spancl/collectives/detail/steps.hpp>

namespace SPANCL_NAMESPACE::detail {

/// The operand types that a backend's own `launch` for a collective would take.
template <class In = input, class Out = output>
struct takes {
  using in_type = In;
  using out_type = Out;
};

/// A collective's header specialises this. It has a `run` that builds the call from others in one
/// exchange, or `add_steps` if there is more to do.
template <operation Kind>
struct composition : takes<> {};

template <class Backend, operation Kind, class In, class Out>
concept has_run = requires(const Backend& b, const call& c, In in, Out out) {
  composition<Kind>::run(b, c, in, out);
};

template <class Backend, operation Kind, class In, class Out>
concept has_steps = requires(immediate_steps<Backend>& steps, In in, Out out) {
  composition<Kind>::add_steps(steps, in, out);
};

/// The one place that chooses between a backend's primitive and the composition.
template <operation Kind, class In, class Out, class Backend>
[[SPANCL_DETAIL_INLINE]] inline bool runs_natively(const Backend& b) {
  if constexpr (has_primitive<Backend, Kind, In, Out>) {
    return !has_run<Backend, Kind, In, Out> || b.provides(Kind);
  } else {
    return false;
  }
}

template <operation Kind, class Backend, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline status launch_or_compose(const Backend& b, const call& c, In in,
                                                         Out out) {
  if constexpr (has_steps<Backend, Kind, In, Out>) {
    immediate_steps steps(b, c);
    composition<Kind>::add_steps(steps, in, out);
    return 0;
  } else if constexpr (has_run<Backend, Kind, In, Out>) {
    if constexpr (has_primitive<Backend, Kind, In, Out>) {
      if (c.route == strategy::automatic && runs_natively<Kind, In, Out>(b)) {
        return b.launch(tag<Kind>{}, c, in, out);
      }
    }
    return composition<Kind>::run(b, c, in, out);
  } else {
    return b.launch(tag<Kind>{}, c, in, out);
  }
}

/// One copy of it for all that is off the fast path.
template <operation Kind, class Backend, class In, class Out>
[[gnu::noinline]] status launch_out_of_line(const Backend& b, const call& c, In in, Out out) {
  return launch_or_compose<Kind>(b, c, in, out);
}

/// Adds a collective that is one pass over the ranks to a list of steps.
template <operation Kind, class Steps, class In, class Out>
void add_exchange(Steps& steps, In in, Out out) {
  steps.exchange(1, [in, out](const auto& b, const call& c, int /*first*/, int /*end*/) {
    return launch_out_of_line<Kind>(b, c, in, out);
  });
}

/// Whether a call in a batch becomes steps. The others join the backend's group as they are made,
/// among any raw calls. NCCL pairs transfers by their order alone, so those that a collective is
/// made of must not stand among the body's own, which two ranks make in opposite orders.
template <operation Kind, class Backend, class In, class Out>
constexpr bool waits_for_batch(strategy route) {
  return (Backend::launches_block && !is_point_to_point(Kind)) ||
         has_steps<Backend, Kind, In, Out> || is_made_of_transfers(Kind, route);
}

template <operation Kind, class Backend, class In, class Out>
void add_to_batch(const Backend& b, const call& c, In in, Out out, step_queue& queue) {
  in = kept(in, queue, b.state().size);
  out = kept(out, queue, b.state().size);
  batched_steps steps(b, c, queue);
  if constexpr (has_steps<Backend, Kind, In, Out>) {
    composition<Kind>::add_steps(steps, in, out);
  } else {
    add_exchange<Kind>(steps, in, out);
  }
}

/// Calls `launch(part, rank)` for every rank, in one group. `part` is a copy of `c`, which it may
/// give another root or peer.
template <class Backend, class Launch>
[[SPANCL_DETAIL_INLINE]] inline status launch_for_each_rank(const Backend& b, const call& c,
                                                            Launch launch) {
  call part = c.copy();
  const int ranks = b.state().size;
  b.begin_group();
  int rank = 0;
  do {
    if (const status result = launch(part, rank); result != 0) [[unlikely]]
      return b.end_group(c, result);
  } while (++rank < ranks);
  return b.end_group(c, 0);
}

/// Sends `in` to `peer` and receives `out` from it, inside a group. Both ends know each size, so
/// both skip an empty one.
template <class Backend>
[[SPANCL_DETAIL_INLINE]] inline status send_and_receive(const Backend& b, call& part, int peer,
                                                        input in, output out) {
  part.peer = peer;
  const status sent = in.count != 0 ? b.launch(tag<operation::send>{}, part, in, output{}) : 0;
  if (sent != 0 || out.count == 0) return sent;
  return b.launch(tag<operation::recv>{}, part, input{}, out);
}

/// The same, for a call that may be in place.
template <class Backend>
status exchange_with(const Backend& b, call& part, int peer, input in, output out) {
  if (peer == b.state().rank && in.data == out.data) return 0;
  return send_and_receive(b, part, peer, in, out);
}

}  // namespace SPANCL_NAMESPACE::detail
