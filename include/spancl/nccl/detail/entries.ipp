#pragma once

#include <spancl/nccl/detail/children.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/nccl/detail/foreign_handle.ipp>
#include <spancl/nccl/detail/graph.ipp>
#include <spancl/nccl/detail/registration.ipp>
#include <spancl/nccl/detail/set_waits.ipp>
#include <spancl/nccl/detail/suspension.ipp>
#include <spancl/nccl/detail/warm_up.ipp>

#include <algorithm>
#include <memory>
#include <source_location>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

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

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
