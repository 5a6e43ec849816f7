#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/device_roster.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/nccl/detail/local_ranks.hpp>

#include <cstdint>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

communicator_memory query_memory(nccl_state& state, const call& c) {
  if (state.failed()) state.require_usable(c);
  const nccl_api& api = state.api();
  if (api.suspend == nullptr) {
    throw backend_error(
        state.message(c, concat("this needs NCCL 2.29.7 or later, but the loaded library is ",
                                version_name(api.version))));
  }
  // The values of ncclCommMemStat_t.
  constexpr int releasable = 0;
  constexpr int suspended = 1;
  constexpr int persistent = 2;
  return with_context(state.message(c, ""), [&] {
    const auto read = [&](int statistic) {
      std::uint64_t value = 0;
      api.check("ncclCommMemStats", api.memory_stats(state.handle->get(), statistic, &value));
      return value;
    };
    communicator_memory memory{read(persistent), read(releasable), read(suspended) != 0};
    if (!memory.is_suspended) memory.held += memory.releasable;
    return memory;
  });
}

/// Refuses what NCCL would, since its own refusal ruins a non-blocking communicator.
inline void require_may_change_suspension(const nccl_backend& b, const call& c) {
  nccl_state& state = b.state();
  require_no_batch(state, c);
  b.require_may_block(c);
  const bool suspends = c.kind == operation::suspend;
  if (query_memory(state, c).is_suspended == suspends) {
    refuse(state, c, suspends ? "it is suspended already" : "it is not suspended");
  }
  // Once the partners have gone, NCCL would agree, and then read their freed memory.
  if (state.handle->sharing.has_had_partners()) {
    refuse(state, c,
           "NCCL cannot suspend a communicator that has ever shared its resources (split_share)");
  }
}

inline void change_suspension(std::span<nccl_state* const> states, const call& c) {
  const bool suspends = c.kind == operation::suspend;
  std::vector<std::unique_lock<std::shared_mutex>> no_captures;
  for (nccl_state* state : states) {
    if (!suspends) continue;
    // NCCL would wait for the work too, but it could no longer be stopped then.
    drain(*state, c);
    // NCCL synchronises the device, which invalidates every capture there.
    if (!no_captures.emplace_back(state->roster.exclude_captures(state->timeout()))) {
      refuse(*state, c, "another thread has been capturing on its device for ", state->timeout());
    }
  }
  compare_together(states, c);
  for (nccl_state* state : states) state->history.record(c);
  run_bounded(states, c, [all = handles_of(states), suspends] {
    constexpr int memory = 1;  // NCCL_SUSPEND_MEM
    for_each_in_nccl_group(
        suspends ? "ncclCommSuspend" : "ncclCommResume", all, [&](const nccl_handle& one) {
          return suspends ? one.api.suspend(one.get(), memory) : one.api.resume(one.get());
        });
  });
  for (nccl_state* state : states) {
    state->confirm();
    state->health.set_suspended(suspends);
  }
}

void set_all_suspended(std::span<const nccl_backend> ranks, const call& c) {
  require_members(ranks, c);
  for (const nccl_backend& one : ranks) require_may_change_suspension(one, c);
  const std::vector<nccl_state*> states = states_of(ranks);
  fail_together(states, [&] { change_suspension(states, c); });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
