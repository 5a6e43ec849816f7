#pragma once

// Communicators for handles that the caller made.

#include <spancl/detail/state/effective_options.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/nccl/detail/create.hpp>
#include <spancl/nccl/detail/entries.hpp>

#include <memory>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// A state for a handle that someone else made.
inline std::shared_ptr<nccl_state> state_for_handle(ncclComm_t handle, const options& given,
                                                    const call& c) {
  return with_context(opening_context(c, given.name), [&] {
    if (handle == nullptr) throw argument_error("the handle is null");
    options effective = effective_options(given);
    // Any other question would be an error while a non-blocking communicator is busy.
    const nccl_api api = find_nccl();
    const ncclResult_t now = api.settled_state_of(handle, effective.timeout);
    if (now == ncclInProgress) {
      throw timeout_error(concat("the handle was still in progress after ", effective.timeout));
    }
    api.check("earlier work on the handle", now);
    int rank = 0;
    int size = 0;
    int device = 0;
    api.check("ncclCommUserRank", api.user_rank(handle, &rank));
    api.check("ncclCommCount", api.count(handle, &size));
    api.check("ncclCommCuDevice", api.device(handle, &device));
    auto state =
        full_state::make(membership::whole_job(rank, size), std::move(effective), device, nullptr);
    state->handle->borrow(handle);
    state->connections.note_unseen_transfers();
    if (read_variable("NCCL_COMM_BLOCKING") == "0") state->set_blocking(false);
    return state;
  });
}

/// What `borrow` and `adopt` do last, with or without a store.
inline void finish_wrapping(nccl_state& state, const call& c, const shared_policies& policies) {
  apply_policies(state, policies, policies->config_for(state.settings.name));
  if (c.kind == operation::adopt) state.own_handle();
}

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

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
