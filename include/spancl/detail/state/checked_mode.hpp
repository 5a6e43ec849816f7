#pragma once

// This rank's side of checked mode.

#include <spancl/detail/state/communicator_state.hpp>

#include <string>

namespace SPANCL_NAMESPACE::detail {

/// True if `c` is compared with the other ranks' calls.
inline bool is_compared(const communicator_state& state, const call& c) {
  return state.links.checker() && !state.failed() && c.kind < operation::graph_launch &&
         !(is_point_to_point(c.kind) && c.peer == state.rank);
}

/// Runs one step of a comparison. Without the store there can be none, now or later.
template <class Step>
auto ask_peers(communicator_state& state, const call& c, Step step) {
  try {
    const activity_scope scope(state.progress, activity::waiting);
    return step(*state.links.checker());
  } catch (const backend_error& failure) {
    if (state.failed()) throw;
    state.health.fail(state.message(
        c, concat("checked mode needs the store, but ", describe_store_failure(failure.code()),
                  " (", failure.what(), ")")));
    if (!state.in_batch.is_member()) state.stop();
    throw backend_error(state.health.cause(), failure.code());
  }
}

[[gnu::cold, gnu::noinline]] inline void post_summaries(communicator_state& state, const call& c) {
  ask_peers(state, c, [](call_checker& checker) { checker.post(); });
}

/// Throws unless all ranks agree. `own_refusal` is this rank's reason to refuse, if it has one.
[[gnu::cold, gnu::noinline]] inline void require_agreement(communicator_state& state, const call& c,
                                                           const verdict& found,
                                                           const std::string& own_refusal = "") {
  if (found.result == verdict::agreed) return;
  if (found.result == verdict::timeout) {
    if (state.health.is_interrupted()) state.require_usable(c);
    const std::string also = own_refusal.empty() ? "" : "; this rank refused it: " + own_refusal;
    throw timeout_error(
        state.fail_and_explain(state.message(c, found.text + also), watch_link::reason::timeout));
  }
  state.links.watch()->note_comparing({});
  if (found.result == verdict::late_mismatch)
    state.fail_and_explain(found.text, watch_link::reason::mismatch);
  if (found.result == verdict::refused && !own_refusal.empty())
    throw argument_error(state.message(c, own_refusal));
  throw mismatch_error(found.text);
}

/// Waits for the comparison that this rank has posted.
[[gnu::cold, gnu::noinline]] inline void await_agreement(communicator_state& state, const call& c,
                                                         const std::string& own_refusal = "") {
  require_agreement(state, c,
                    ask_peers(state, c, [](call_checker& checker) { return checker.await(); }),
                    own_refusal);
}

}  // namespace SPANCL_NAMESPACE::detail
