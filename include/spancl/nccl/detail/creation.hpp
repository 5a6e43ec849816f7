#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/detail/peers/rendezvous.hpp>
#include <spancl/nccl/detail/owner.hpp>
#include <spancl/policies/detail/erased.hpp>
#include <spancl/policies/detail/nccl_variables.hpp>

#include <cstring>
#include <memory>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// What must be equal on all ranks of a new job.
inline std::string terms_of(const options& effective) {
  return concat("checked mode ", effective.checked ? "on" : "off");
}

/// Asks the policies for the state's config and stream. A child's config policy is always that of
/// its first ancestor, even if it was made through a reference, whose type has none.
inline config apply_policies(nccl_state& state, const std::shared_ptr<const any_policies>& policies,
                             const nccl_state* parent = nullptr) {
  state.root_policies =
      parent != nullptr && parent->root_policies ? parent->root_policies : policies;
  config settings = state.root_policies->config_for(state.settings.name);
  state.policy_stream = policies->stream_for(state.device, settings);
  // The child of a reference keeps its stream, which the parent may own.
  if (parent != nullptr && parent->policy_stream == state.policy_stream) {
    state.policy_stream = parent->policy_stream;
  }
  state.resources->stream = state.policy_stream;
  return settings;
}

/// A switch as NCCL will see it: its variable beats the config.
inline bool is_switched_on(const char* variable, bool configured) {
  const std::string forced = find_nccl_variable(variable).value;
  return forced == "0" || forced == "1" ? forced == "1" : configured;
}

/// A state with its config and stream, that only lacks a handle.
inline std::shared_ptr<nccl_state> prepare_state(
    membership members, options effective, int device,
    const std::shared_ptr<const any_policies>& policies, const nccl_state* parent = nullptr) {
  auto state = handle_owner::make(std::move(members), std::move(effective), device, parent);
  const config settings = apply_policies(*state, policies, parent);
  state->resources->settings.emplace(settings, state->settings.name, state->loaded_version);
  state->set_blocking(is_switched_on("NCCL_COMM_BLOCKING", settings.blocking.value_or(true)));
  state->shares_with_children =
      is_switched_on("NCCL_COMM_SPLIT_SHARE_RESOURCES", settings.split_share.value_or(false));
  return state;
}

/// Takes over the handle that NCCL has written into the state's resources.
inline void take_ownership(nccl_state& state) {
  state.handle = state.resources->handle;
  state.is_owned = true;
}

/// Staging is allocated now: later, doing so could wait for another rank's kernel in this process.
inline void finish_creation(const char* function, nccl_resources& made, int ranks) {
  wait_until_ready(function, made.handle);
  check_cuda("cudaSetDevice", cudaSetDevice(made.device));
  allocate_staging(made, usual_staging_bytes(ranks));
}

inline ncclUniqueId new_id() {
  ncclUniqueId id{};
  check_nccl("ncclGetUniqueId", ncclGetUniqueId(&id));
  return id;
}

/// Where the ranks of a new communicator agreed to meet inside NCCL.
struct agreed_id {
  ncclUniqueId id;
  std::string token;
};

inline agreed_id agree_on_id(store& shared, const rendezvous_request& call, const deadline& limit) {
  const auto make_id = [] {
    const ncclUniqueId id = new_id();
    return std::string(id.internal, sizeof(id));
  };
  const rendezvous_result agreed = rendezvous(shared, call, make_id, limit);
  if (agreed.payload.size() != sizeof(ncclUniqueId)) {
    throw backend_error("the store holds a damaged NCCL id");
  }
  agreed_id result{{}, agreed.token};
  std::memcpy(&result.id, agreed.payload.data(), sizeof(ncclUniqueId));
  return result;
}

/// Gives handles to this process's ranks of a new communicator, which are consecutive.
inline void initialise(const state_list& states, const ncclUniqueId& id, const deadline& limit) {
  resource_list all;
  for (const auto& state : states) all.push_back(state->resources);
  const auto create = [all, id, first = states.front()->rank, size = states.front()->size] {
    try {
      int rank = first;
      for_each_in_nccl_group("ncclCommInitRankConfig", all, [&](nccl_resources& one) {
        return ncclCommInitRankConfig(&one.handle, size, id, rank++, one.settings->get());
      });
      for (const auto& one : all) finish_creation("ncclCommInitRankConfig", *one, size);
    } catch (...) {
      abort_handles(all);
      throw;
    }
  };
  if (!finishes_in_time(limit, all.front()->device, create, [all] { abort_handles(all); })) {
    const auto& watch = states.front()->watch;
    throw timeout_error(
        concat("timed out after ", limit.timeout(),
               " inside ncclCommInitRankConfig: a rank died or stopped while "
               "starting, or the ranks cannot reach each other (try NCCL_DEBUG=INFO)",
               watch ? "\n" + watch->explain(watch_link::reason::timeout) : ""));
  }
  for (const auto& state : states) take_ownership(*state);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
