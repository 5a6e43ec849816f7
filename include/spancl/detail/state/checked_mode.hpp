#pragma once

// This rank's side of checked mode, and of refusing a call.

#include <spancl/detail/state/communicator_state.hpp>

#include <cstddef>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// True if `c` is compared with the other ranks' calls.
inline bool is_compared(const communicator_state& state, const call& c) {
  return state.settings.checked && state.peers && state.size > 1 && !state.failed() &&
         c.kind < operation::graph_launch && !is_point_to_point(c.kind);
}

/// Runs one step of a comparison. Without the store there can be none, now or later.
template <class Step>
auto ask_peers(communicator_state& state, const call& c, Step step) {
  try {
    return step(*state.peers);
  } catch (const backend_error& failure) {
    state.mark_failed(state.message(
        c, concat("checked mode needs the store, but the store is gone (", failure.what(), ")")));
    if (!state.is_in_batch) state.stop();
    throw backend_error(state.failure, failure.code());
  }
}

[[gnu::cold, gnu::noinline]] inline void post_summaries(communicator_state& state, const call& c) {
  ask_peers(state, c, [](peer_link& peers) { peers.post(); });
}

/// Waits for the comparison that this rank has posted, and throws unless all ranks agree.
/// `own_refusal` is this rank's reason to refuse the call, if it has one.
[[gnu::cold, gnu::noinline]] inline void await_agreement(communicator_state& state, const call& c,
                                                         const std::string& own_refusal = "") {
  const comparison found = ask_peers(state, c, [](peer_link& peers) { return peers.await(); });
  if (found.result == comparison::outcome::agreed) return;
  if (found.result == comparison::outcome::timeout) {
    const std::string also = own_refusal.empty() ? "" : "; this rank refused it: " + own_refusal;
    state.mark_failed(state.message(c, found.text + also));
    if (!state.is_in_batch) state.stop();
    throw timeout_error(state.failure);
  }
  if (found.result == comparison::outcome::refused && !own_refusal.empty()) {
    throw argument_error(state.message(c, own_refusal));
  }
  throw mismatch_error(found.text);
}

/// Throws `argument_error`. In checked mode the other ranks hear of it, since the true cause may
/// be that their calls differ, and they would otherwise wait for this one.
[[noreturn]] inline void refuse_call(communicator_state& state, const call& c,
                                     const std::string& cause) {
  if (is_compared(state, c) && state.batch() == nullptr) {
    state.peers->note_refusal(c, cause);
    post_summaries(state, c);
    await_agreement(state, c, cause);
  }
  throw argument_error(state.message(c, cause));
}

/// Why the communicator cannot use the memory of `buffers`, or nothing.
[[gnu::cold, gnu::noinline]] inline std::string operand_fault(const communicator_state& state,
                                                              const char* role,
                                                              const operand& buffers) {
  for (int rank = 0; rank < (buffers.is_list() ? state.size : 1); ++rank) {
    const input one = buffers[rank];
    if (one.count == 0) continue;
    const std::string fault = one.data != nullptr ? state.address_fault(one.data) : "is null";
    if (!fault.empty()) {
      return concat(role, buffers.is_list() ? concat(" block ", rank) : "", " ", fault);
    }
  }
  return "";
}

/// Checked mode's work for one call. A batch's calls are compared at its end.
[[gnu::cold, gnu::noinline]] inline void check_call(communicator_state& state, const call& c,
                                                    const operand& in, const operand& out) {
  std::string fault = operand_fault(state, "input", in);
  if (fault.empty()) fault = operand_fault(state, "output", out);
  if (fault.empty() && c.op.device_factor != nullptr) {
    const input factor{static_cast<const std::byte*>(c.op.device_factor), 1};
    fault = operand_fault(state, "the factor", operand(factor));
  }
  if (!fault.empty()) refuse_call(state, c, fault);
  if (!is_compared(state, c)) return;
  state.peers->note_call(c, in, out);
  if (state.batch() != nullptr) return;
  post_summaries(state, c);
  await_agreement(state, c);
}

}  // namespace SPANCL_NAMESPACE::detail
