#pragma once

// The way from a checked call to the backend.

#include <spancl/collectives/detail/argument_rules.hpp>
#include <spancl/collectives/detail/type_rules.hpp>
#include <spancl/detail/state/observation.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// The operand types that a backend's own `launch` for a collective would take.
template <class In = input, class Out = output>
struct takes {
  using in_type = In;
  using out_type = Out;
};

/// A collective's header specialises this with a `run` that builds it from other collectives.
template <collective Kind>
struct composition : takes<> {};

template <class Backend, collective Kind, class In, class Out>
concept has_composition = requires(const Backend& b, const call& c, In in, Out out) {
  composition<Kind>::run(b, c, in, out);
};

/// The one place that chooses between a backend's primitive and the composition.
template <collective Kind, class In, class Out, class Backend>
[[SPANCL_DETAIL_INLINE]] inline bool runs_natively(const Backend& b) {
  if constexpr (has_primitive<Backend, Kind, In, Out>) {
    return !has_composition<Backend, Kind, In, Out> || b.provides(Kind);
  } else {
    return false;
  }
}

template <collective Kind, class Backend, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline status launch_or_compose(const Backend& b, const call& c, In in,
                                                         Out out) {
  if constexpr (!has_composition<Backend, Kind, In, Out>) {
    return b.launch(tag<Kind>{}, c, in, out);
  } else {
    if constexpr (has_primitive<Backend, Kind, In, Out>) {
      if (c.route == strategy::automatic && runs_natively<Kind, In, Out>(b)) {
        return b.launch(tag<Kind>{}, c, in, out);
      }
    }
    return composition<Kind>::run(b, c, in, out);
  }
}

/// Calls `step(part, rank)` for every rank in one batch. `part` is `c` with that rank as its root.
template <class Backend, class Step>
[[SPANCL_DETAIL_INLINE]] inline status batch_over_ranks(const Backend& b, const call& c,
                                                        Step step) {
  call part = c;
  status result = 0;
  b.begin_batch();
  for (int rank = 0; rank < b.state().size; ++rank) {
    part.root = rank;
    result = step(part, rank);
    if (result != 0) [[unlikely]]
      break;
  }
  return b.end_batch(result);
}

/// Sends `in` to `part.root` and receives `out` from it, inside a batch. Both ends know each size,
/// so both skip an empty one.
template <class Backend>
[[SPANCL_DETAIL_INLINE]] inline status send_and_receive(const Backend& b, const call& part,
                                                        input in, output out) {
  const status sent = in.count != 0 ? b.launch(tag<collective::send>{}, part, in, output{}) : 0;
  if (sent != 0 || out.count == 0) return sent;
  return b.launch(tag<collective::recv>{}, part, input{}, out);
}

/// The same, for a call that may be in place.
template <class Backend>
status exchange_with(const Backend& b, const call& part, input in, output out) {
  if (part.root == b.state().rank && in.data == out.data) return 0;
  return send_and_receive(b, part, in, out);
}

/// Checked mode's work for one call. A batch's calls are compared at its end.
[[gnu::cold, gnu::noinline]] inline void check_call(communicator_state& state, const call& c,
                                                    const operand& in, const operand& out) {
  open_batch* const batch = state.batch();
  std::string fault = memory_fault(state, c, in, out);
  if (fault.empty() && batch != nullptr && is_point_to_point(c.kind)) {
    fault =
        batch->buffers.transfer_fault(state, c, is_any(c.kind, collective::send) ? in[0] : out[0]);
  }
  if (!fault.empty()) refuse_call(state, c, fault);
  if (batch != nullptr) {
    batch->add(state);
    batch->buffers.add(state, c, in, out);
  }
  if (!is_compared(state, c)) return;
  state.checker->note_call(c, in, out);
  if (batch != nullptr) return;
  post_summaries(state, c);
  await_agreement(state, c);
}

/// What the fast path leaves out: a failed communicator, checked mode, a batch, a capture.
inline void admit(communicator_state& state, const call& c, const operand& in, const operand& out) {
  if (is_point_to_point(c.kind) && state.is_in_batch && state.later_batches != 0) {
    // The peer need not group its end alike, and would then pair it with one of the experts'
    // blocks.
    refuse_call(state, c,
                "before NCCL 2.29.7 it would overtake part of a large dispatch or combine in the "
                "same group; put it first");
  }
  if (state.settings.checked) check_call(state, c, in, out);
  if (open_batch* batch = state.batch()) {
    batch->add(state);
    state.has_work_in_batch = true;
    if (is_point_to_point(c.kind) && c.root == state.rank) {
      state.self_transfers[is_any(c.kind, collective::send) ? 0 : 1].push_back(c.count *
                                                                               c.type.size);
    }
  }
  if (open_capture* capture = state.capture()) capture->keep(state, c);
  state.record(c);
}

/// The checks that depend on element type and op alone.
template <class Backend>
void require_runnable(const Backend& b, const call& c) {
  if (c.op.code == op_code::run_time) {
    refuse(b.state(), c, "the op is not sum, prod, min, max or avg, or its factor is null");
  }
  if (const char* obstacle = b.obstacle(c)) refuse(b.state(), c, obstacle);
}

/// The call comes in parts, so that the fast path spends no registers on putting it in memory.
template <collective Kind, class Backend, class In, class Out>
[[gnu::cold, gnu::noinline]] void submit_slowly(Backend b, In in, Out out, signature what,
                                                std::source_location where, std::size_t count,
                                                std::uint32_t lanes, std::uint32_t element_size,
                                                const void* device_factor,
                                                std::uint64_t host_factor) {
  call c = what.to_call(where, count);
  c.type = {c.type.type, lanes, element_size};
  c.op = {c.op.code, device_factor, host_factor};
  require_runnable(b, c);
  b.state().require_usable(c);
  [[maybe_unused]] const auto prepared = b.prepare(c);
  admit(b.state(), c, operand(in), operand(out));
  const observation seen(b.state(), c, operand(in), operand(out));
  const activity_scope scope(b.state(), activity::launching);
  b.complete(launch_or_compose<Kind>(b, c, in, out));
  b.launched();
}

/// True if `c` needs nothing but to be recorded and launched.
template <class Backend>
[[SPANCL_DETAIL_INLINE]] inline bool is_fast_path(const Backend& b, const call& c) {
  const communicator_state& state = b.state();
  const unsigned scopes = state.context->open_scopes.load(std::memory_order_relaxed);
  return (scopes | this_thread.is_busy()) == 0 && c.where.file_name() == state.fast_file &&
         c.op.code != op_code::run_time && b.obstacle(c) == nullptr;
}

template <collective Kind, class Backend, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline void submit_fast(const Backend& b, const call& c, In in, Out out) {
  communicator_state& state = b.state();
  state.doing.store(activity::launching, std::memory_order_relaxed);
  state.history.record_in_last_file(c);
  const status result = launch_or_compose<Kind>(b, c, in, out);
  state.doing.store(activity::none, std::memory_order_relaxed);
  b.complete(result);
}

/// Records and launches a call whose buffers have been checked.
template <collective Kind, backend Backend, class In, class Out>
[[SPANCL_DETAIL_INLINE]] inline void submit(const Backend& b, const call& c, In in, Out out) {
  if (!is_fast_path(b, c)) [[unlikely]] {
    submit_slowly<Kind>(b, in, out, signature(c), c.where, c.count, c.type.lanes, c.type.size,
                        c.op.device_factor, c.op.host_factor);
  } else {
    submit_fast<Kind>(b, c, in, out);
  }
}

/// Throws, before anything is touched, unless the host may wait for `c` now.
template <class Backend>
void begin_blocking(const Backend& b, const call& c) {
  b.state().require_usable(c);
  require_no_batch(b.state(), c);
  b.require_may_block(c);
}

/// Records and launches a call on staged memory, and waits for it. `begin_blocking` comes first.
template <collective Kind, backend Backend>
void submit_and_wait(const Backend& b, const call& c, input in, output out) {
  require_runnable(b, c);
  [[maybe_unused]] const auto prepared = b.prepare(c);
  admit(b.state(), c, operand(in), operand(out));
  const observation seen(b.state(), c, operand(in), operand(out));
  const staged_launch<Backend> launch = [](const Backend& on, const call& what, input from,
                                           output to) {
    return launch_or_compose<Kind>(on, what, from, to);
  };
  const activity_scope scope(b.state(), activity::waiting);
  b.run_and_wait(launch, c, in, out);
}

/// A call on elements of type T. Keep it in a variable that is not const: g++ 12 holds a const
/// struct in memory, at a cost to every call.
template <class T, class Op = absent>
[[SPANCL_DETAIL_INLINE]] inline call make_call(collective kind, std::source_location where,
                                               std::size_t count, int root = 0, const Op& op = {}) {
  call c{.kind = operation_of(kind),
         .where = where,
         .count = count,
         .type = element_of<T>,
         .root = root};
  if constexpr (!std::is_same_v<Op, absent>) c.op = op_traits<Op>::template erase<T>(op);
  return c;
}

template <class Backend>
void check_and_all_reduce(const Backend& b, const call& c, input in, output out) {
  require_count(b.state(), c, "output", out.count, "the input has", in.count);
  require_apart_or_at(b.state(), c, in, out, 0);
  submit<collective::all_reduce>(b, c, in, out);
}

template <class T, class Op, class Backend>
[[gnu::cold, gnu::noinline]] void all_reduce_slowly(Backend b, input in, output out, Op op,
                                                    std::source_location where) {
  check_and_all_reduce(b, make_call<T>(collective::all_reduce, where, in.count, 0, op), in, out);
}

}  // namespace SPANCL_NAMESPACE::detail
