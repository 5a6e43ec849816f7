#pragma once

// Communicators for handles that the caller made.

#include <spancl/core/detail/variables.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/nccl/detail/creation.hpp>

#include <memory>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// A state for a handle that someone else made.
inline std::shared_ptr<nccl_state> state_for_handle(ncclComm_t handle, const options& given,
                                                    const call& c) {
  return with_context(opening_context(c, given.name), [&] {
    if (handle == nullptr) throw argument_error("the handle is null");
    options effective = effective_options(given);
    // Any other question would be an error while a non-blocking communicator is busy.
    ncclResult_t now = ncclSuccess;
    const deadline limit(effective.timeout);
    if (!poll_until(limit.remaining(),
                    [&] { return (now = state_of(handle)) != ncclInProgress; })) {
      throw timeout_error(concat("the handle was still in progress after ", limit.timeout()));
    }
    check_nccl("earlier work on the handle", now);
    int rank = 0;
    int size = 0;
    int device = 0;
    check_nccl("ncclCommUserRank", ncclCommUserRank(handle, &rank));
    check_nccl("ncclCommCount", ncclCommCount(handle, &size));
    check_nccl("ncclCommCuDevice", ncclCommCuDevice(handle, &device));
    auto state = handle_owner::make(membership::whole_job(rank, size), std::move(effective), device,
                                    nullptr);
    state->handle = state->resources->handle = handle;
    state->may_have_unseen_transfers = true;
    if (read_variable("NCCL_COMM_BLOCKING") == "0") state->set_blocking(false);
    return state;
  });
}

inline void link_through_store(nccl_state& state, std::shared_ptr<store> shared, const call& c) {
  with_context(state.message(c, ""), [&] {
    if (!shared) throw argument_error("the store is null");
    const rendezvous_request call{"wrap " + state.settings.name, state.global_ranks, state.rank,
                                  terms_of(state.settings)};
    const rendezvous_result agreed =
        rendezvous(*shared, call, [] { return std::string(); }, state.new_deadline());
    link_to_job(state, shared, agreed.token);
  });
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
