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

inline void run_first_barrier(std::span<nccl_state* const> states, const call& c) {
  compare_together(states, c);
  std::list<observation> seen;
  for (nccl_state* state : states) {
    state->history.record(c);
    seen.emplace_back(*state, c, operand(), operand());
  }
  run_first_time(states, c, [](nccl_handle& one, cudaStream_t stream) {
    std::byte* const token = one.staging.data();
    return one.api.all_reduce(token, token, 1, ncclUint8, ncclMax, one.get(), stream);
  });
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
