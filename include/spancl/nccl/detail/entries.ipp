#pragma once

#include <spancl/nccl/detail/children.hpp>
#include <spancl/nccl/detail/dummy_calls.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/nccl/detail/foreign_handle.hpp>
#include <spancl/nccl/detail/handle.ipp>
#include <spancl/nccl/detail/local_ranks.hpp>
#include <spancl/nccl/detail/registration.hpp>
#include <spancl/nccl/detail/suspension.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

std::shared_ptr<nccl_state> wrap_handle(const call& c, ncclComm_t handle, const options& given,
                                        const shared_policies& policies) {
  auto state = state_for_handle(handle, given, c);
  watch_without_store(*state, nullptr);
  finish_wrapping(*state, c, policies);
  return state;
}

std::shared_ptr<nccl_state> wrap_handle(const call& c, ncclComm_t handle, const options& given,
                                        const shared_policies& policies,
                                        const std::shared_ptr<store>& shared) {
  auto state = state_for_handle(handle, given, c);
  meet_as_job(*state, shared, "wrap " + state->settings.name, c);
  finish_wrapping(*state, c, policies);
  return state;
}

std::shared_ptr<nccl_state> make_child_state(const nccl_backend& parent, const group_plan& plan,
                                             const shared_policies& policies) {
  auto child = plan.origin.kind == operation::split
                   ? make_split(parent, plan, policies)
                   : make_among_members(parent.state(), plan, policies);
  if (child) watch_without_store(*child, &parent.state());
  return child;
}

void close_states(const state_list& states, std::source_location where) {
  // One rank's revoke may be waiting for the others'.
  const bool is_any_stopping = std::any_of(states.begin(), states.end(), [](const auto& one) {
    return !one->is_inherited() && !one->handle->is_released() && one->handle->is_stopping();
  });
  std::vector<nccl_state*> unshared;
  std::string mismatch;
  for (const auto& state : states) {
    if (state->is_inherited()) continue;
    mismatch = std::max(mismatch, state->take_mismatch({operation::close, where}));
    if (is_any_stopping && state->handle->is_owned()) {
      state->health.fail("another rank of its set failed");
      begin_stop(*state);
    }
    if (state.use_count() == 1) unshared.push_back(state.get());
  }
  if (!unshared.empty()) tear_down(unshared, where);
  if (!mismatch.empty()) throw mismatch_error(mismatch);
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

void barrier_on_all(std::span<const nccl_backend> ranks, std::source_location where,
                    std::optional<std::chrono::milliseconds> limit) {
  if (ranks.empty()) throw argument_error(concat("barrier at ", where, ": the set is empty"));
  const call c = barrier_call(where);
  const auto scopes = limit_all(ranks, c, limit);
  for (const nccl_backend& one : ranks) begin_blocking(one, c);
  const bool is_first = ranks.front().state().may_block_in_launch(c);
  if (!is_first) enqueue_barrier(ranks, c);
  synchronize_all(ranks, where);
  const std::vector<nccl_state*> states = states_of(ranks);
  if (is_first) return fail_together(states, [&] { run_first_barrier(states, c); });
  for (nccl_state* state : states) require_barrier_has_run(*state, c);
}

void make_connections(const nccl_backend& b, const call& c, std::span<const std::size_t> sizes,
                      std::span<const int> peers) {
  run_warm_up(b, c, sizes, peers);
}

void set_all_suspended(std::span<const nccl_backend> ranks, const call& c) {
  if (ranks.empty())
    throw argument_error(concat(name_of(c.kind), " at ", c.where, ": the set is empty"));
  for (const nccl_backend& one : ranks) require_may_change_suspension(one, c);
  const std::vector<nccl_state*> states = states_of(ranks);
  fail_together(states, [&] { change_suspension(states, c); });
}

communicator_memory query_memory(nccl_state& state, const call& c) { return read_memory(state, c); }

void* register_memory(const nccl_backend& b, const call& c, input memory) {
  return c.kind == operation::register_window ? register_everywhere(b, c, memory)
                                              : register_locally(b, c, memory);
}

void deregister_memory(nccl_state& state, void* handle, bool is_window) noexcept {
  // Aborting a communicator frees its registrations.
  if (is_lost(state) || state.is_inherited()) return;
  report_instead_of_throwing([&] {
    const call c{.kind = operation::close};
    // NCCL would unmap it under its kernels.
    if (is_window || state.may_have_work_in_flight()) drain(state, c);
    run_bounded(state, c, [held = state.handle, handle, is_window] {
      const auto deregister = is_window ? held->api.deregister_window : held->api.deregister_buffer;
      held->api.check("deregistering", deregister(held->get(), handle));
    });
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
