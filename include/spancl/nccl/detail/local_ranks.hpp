#pragma once

// Waiting for several ranks of one communicator from one thread.

#include <spancl/collectives/barrier.hpp>
#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/bare_group.hpp>
#include <spancl/nccl/detail/queued_work.hpp>
#include <spancl/nccl/detail/waits.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline std::vector<nccl_state*> states_of(std::span<const nccl_backend> ranks) {
  std::vector<nccl_state*> states;
  states.reserve(ranks.size());
  for (const nccl_backend& one : ranks) states.push_back(&one.state());
  return states;
}

inline std::list<limit_scope> limit_all(std::span<const nccl_backend> ranks, const call& c,
                                        std::optional<std::chrono::milliseconds> limit) {
  std::list<limit_scope> scopes;
  for (const nccl_backend& one : ranks) {
    if (limit) scopes.emplace_back(one.state(), c, *limit);
  }
  return scopes;
}

/// Runs `action`. If that fails one of the communicators, all are failed and stopped.
inline void fail_together(std::span<nccl_state* const> states,
                          const std::function<void()>& action) {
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

/// What `run_and_wait` does for one rank's first barrier, for several ranks at once.
inline void run_first_barrier(std::span<nccl_state* const> states, const call& c) {
  compare_together(states, c);

  std::vector<stream_share> streams;
  std::list<observation> seen;
  for (nccl_state* state : states) {
    state->history.record(c);
    seen.emplace_back(*state, c, operand(), operand());
    state->connections.note_run(c);

    streams.push_back(create_stream(state->device, false));
  }
  run_bounded(states, c, [all = handles_of(states), streams] {
    auto stream = streams.begin();
    for_each_in_nccl_group("ncclAllReduce", all, [&](nccl_handle& one) {
      std::byte* const token = one.staging.data();
      return one.api.all_reduce(token, token, 1, ncclUint8, ncclMax, one.get(), (stream++)->get());
    });
  });
  auto stream = streams.begin();
  for (nccl_state* state : states) wait_for_stream(*state, (stream++)->get(), c);
}

inline void enqueue_barrier(std::span<const nccl_backend> ranks, const call& c) {
  open_batch batch;
  for (const nccl_backend& one : ranks) {
    std::byte* token = one.stage(c, 2);
    *token = std::byte{0};
    mark_unwritten(c, {token + 1, 1});
    submit<operation::barrier>(one, c, input{token, 1}, output{token + 1, 1});
  }
  batch.launch(c);
}

/// Follows the wait for `enqueue_barrier`.
inline void require_barrier_has_run(nccl_state& state, const call& c) {
  if (looks_unwritten(c, {state.handle->staging.data() + 1, 1})) require_no_bare_group(state, c);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
