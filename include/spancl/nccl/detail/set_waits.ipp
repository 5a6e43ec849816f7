#pragma once

// `synchronize` and `barrier` on a `communicator_set`.

#include <spancl/collectives/barrier.hpp>
#include <spancl/nccl/detail/bare_group.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/nccl/detail/local_ranks.hpp>

#include <list>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

inline std::list<limit_scope> limit_all(std::span<const nccl_backend> ranks, const call& c,
                                        std::optional<std::chrono::milliseconds> limit) {
  std::list<limit_scope> scopes;
  for (const nccl_backend& one : ranks) {
    if (limit) scopes.emplace_back(one.state(), c, *limit);
  }
  return scopes;
}

void synchronize_all(std::span<const nccl_backend> ranks, std::source_location where,
                     std::optional<std::chrono::milliseconds> limit) {
  const call c{.kind = operation::synchronize, .where = where};
  const auto scopes = limit_all(ranks, c, limit);
  fail_together(states_of(ranks), [&] {
    for (const nccl_backend& one : ranks) {
      begin_blocking(one, c);
      one.wait(c);
    }
  });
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

void barrier_on_all(std::span<const nccl_backend> ranks, std::source_location where,
                    std::optional<std::chrono::milliseconds> limit) {
  const call c = barrier_call(where);
  require_members(ranks, c);
  const auto scopes = limit_all(ranks, c, limit);
  for (const nccl_backend& one : ranks) begin_blocking(one, c);
  const bool is_first = ranks.front().state().may_block_in_launch(c);
  if (!is_first) enqueue_barrier(ranks, c);
  synchronize_all(ranks, where);
  const std::vector<nccl_state*> states = states_of(ranks);
  if (is_first) return fail_together(states, [&] { run_first_barrier(states, c); });
  for (nccl_state* state : states) {
    if (looks_unwritten(c, {state->handle->staging.data() + 1, 1}))
      require_no_bare_group(*state, c);
  }
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
