#pragma once

// What the calls on a `communicator_set` share: one thread drives several ranks.

#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/queued_work.hpp>
#include <spancl/nccl/detail/waits.hpp>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline void require_members(std::span<const nccl_backend> ranks, const call& c) {
  if (ranks.empty())
    throw argument_error(concat(name_of(c.kind), " at ", c.where, ": the set is empty"));
}

inline std::vector<nccl_state*> states_of(std::span<const nccl_backend> ranks) {
  std::vector<nccl_state*> states;
  states.reserve(ranks.size());
  for (const nccl_backend& one : ranks) states.push_back(&one.state());
  return states;
}

/// Runs `action`. If that fails one of the communicators, all are failed and stopped.
inline void fail_together(std::span<nccl_state* const> states, function_ref<void()> action) {
  try {
    action();
  } catch (const error& failure) {
    if (std::none_of(states.begin(), states.end(), [](auto* one) { return one->failed(); })) throw;
    for (nccl_state* state : states) state->health.fail(failure.what());
    // One rank's revoke can wait for the others', so all begin before any is waited for.
    for (nccl_state* state : states) begin_stop(*state);
    const deadline limit = states.front()->stop_deadline();
    for (nccl_state* state : states) state->handle->await_stop(limit);
    for (const nccl_state* state : states) {
      const std::string cause = state->stop_failure();
      if (!cause.empty()) throw timeout_error(concat(failure.what(), "; ", cause));
    }
    throw;
  }
}

/// Checked mode's comparison of a call without buffers. All post before any waits.
inline void compare_together(std::span<nccl_state* const> states, const call& c) {
  for (nccl_state* state : states) {
    if (!is_compared(*state, c)) continue;
    state->links.checker()->note_call(c, {}, {});
    post_summaries(*state, c);
  }
  for (nccl_state* state : states) {
    if (is_compared(*state, c)) await_agreement(*state, c);
  }
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
