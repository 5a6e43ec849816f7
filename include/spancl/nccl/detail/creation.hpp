#pragma once

#include <spancl/core/config.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/detail/peers/rendezvous.hpp>
#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/nccl/detail/native_config.hpp>
#include <spancl/nccl/detail/state.hpp>
#include <spancl/nccl/detail/teardown.hpp>
#include <spancl/nccl/detail/waiting.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/stream.hpp>

#include <nccl.h>

#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace spancl::inline v1::detail {

using state_list = std::vector<std::shared_ptr<nccl_state>>;

/// Runs `action`, and puts `prefix` before the message of any error of the library's.
template <class Action>
decltype(auto) with_context(const std::string& prefix, Action action) {
  try {
    return action();
  } catch (const backend_error& failure) {
    throw backend_error(prefix + failure.what(), failure.code());
  } catch (const timeout_error& failure) {
    throw timeout_error(prefix + failure.what());
  } catch (const mismatch_error& failure) {
    throw mismatch_error(prefix + failure.what());
  } catch (const config_error& failure) {
    throw config_error(prefix + failure.what());
  } catch (const argument_error& failure) {
    throw argument_error(prefix + failure.what());
  }
}

/// The policies of a communicator and all that descend from it.
template <class StreamPolicy, class ConfigPolicy>
struct policy_pair {
  StreamPolicy stream;
  ConfigPolicy config;
};

using config_lookup = std::function<config(std::string_view)>;

/// The config for `state`'s name. Its policy is remembered for the children of a reference, whose
/// type has none.
template <class ConfigPolicy>
config look_up_config(nccl_state& state, const ConfigPolicy& policy) {
  if constexpr (!std::is_same_v<ConfigPolicy, default_config>) {
    state.kin.config_policy = std::make_shared<config_lookup>(
        [policy](std::string_view name) -> config { return policy.for_group(name); });
  }
  const auto* lookup = static_cast<const config_lookup*>(state.kin.config_policy.get());
  return lookup != nullptr ? (*lookup)(state.settings.name) : config{};
}

/// A switch as NCCL will see it: its variable beats the config.
template <class = deferred>
bool is_switched_on(const char* variable, bool configured) {
  const std::string forced = find_nccl_variable(variable).value;
  return forced == "0" || forced == "1" ? forced == "1" : configured;
}

/// A state with its config and stream, that only lacks a handle.
template <class Policies>
std::shared_ptr<nccl_state> prepare_state(membership members, options effective, int device,
                                          const Policies& policies,
                                          const nccl_state* parent = nullptr) {
  auto state = nccl_state::make(std::move(members), std::move(effective), device);
  if (parent != nullptr) state->kin.config_policy = parent->kin.config_policy;
  const config settings = look_up_config(*state, policies.config);
  state->resources->native_config =
      std::make_shared<native_config>(settings, state->settings.name, state->loaded_version);
  state->resources->stream = stream_source::acquire(policies.stream, device, settings);
  if (parent != nullptr) {
    // The child of a reference keeps its stream, which the parent may own.
    const stream_share& parents =
        parent->resources ? parent->resources->stream : parent->stream_after_failure;
    if (parents.get() == state->resources->stream.get()) state->resources->stream = parents;
  }
  state->set_blocking(is_switched_on("NCCL_COMM_BLOCKING", settings.blocking.value_or(true)));
  state->kin.shares_with_children =
      is_switched_on("NCCL_COMM_SPLIT_SHARE_RESOURCES", settings.split_share.value_or(false));
  return state;
}

template <class = deferred>
ncclConfig_t* config_in(const nccl_resources& resources) {
  return static_cast<native_config*>(resources.native_config.get())->get();
}

/// Takes over the handle that NCCL has written into the state's resources.
template <class = deferred>
void take_ownership(nccl_state& state) {
  state.handle = state.resources->handle;
  state.is_owned = true;
  manage(state);
}

/// Staging is allocated now: later, doing so could wait for another rank's kernel in this process.
template <class = deferred>
void finish_creation(const char* function, nccl_resources& made, int ranks) {
  settle(function, made.handle);
  check("cudaSetDevice", cudaSetDevice(made.device));
  allocate_staging(made, usual_staging_bytes(ranks));
}

template <class = deferred>
ncclUniqueId new_id() {
  ncclUniqueId id{};
  check("ncclGetUniqueId", ncclGetUniqueId(&id));
  return id;
}

/// Where the ranks of a new communicator agreed to meet inside NCCL.
struct appointment {
  ncclUniqueId id;
  std::string token;
};

template <class = deferred>
appointment agree_on_id(store& shared, const invitation& call, const deadline& limit) {
  const auto make_id = [] {
    const ncclUniqueId id = new_id();
    return std::string(id.internal, sizeof(id));
  };
  const agreement agreed = rendezvous(shared, call, make_id, limit);
  if (agreed.payload.size() != sizeof(ncclUniqueId)) {
    throw backend_error("the store holds a damaged NCCL id");
  }
  appointment result{{}, agreed.token};
  std::memcpy(&result.id, agreed.payload.data(), sizeof(ncclUniqueId));
  return result;
}

/// Gives handles to this process's ranks of a new communicator, which are consecutive.
template <class = deferred>
void initialise(const state_list& states, const ncclUniqueId& id, const deadline& limit) {
  resource_list all;
  for (const auto& state : states) all.push_back(state->resources);
  const auto create = [all, id, first = states.front()->rank, size = states.front()->size] {
    try {
      int rank = first;
      for_each_grouped("ncclCommInitRankConfig", all, [&](nccl_resources& one) {
        return ncclCommInitRankConfig(&one.handle, size, id, rank++, config_in(one));
      });
      for (const auto& one : all) finish_creation("ncclCommInitRankConfig", *one, size);
    } catch (...) {
      abort_handles(all);
      throw;
    }
  };
  if (!finishes_in_time(limit, all.front()->device, create, [all] { abort_handles(all); })) {
    const auto& peers = states.front()->peers;
    throw timeout_error(
        concat("timed out after ", limit.timeout(),
               " inside ncclCommInitRankConfig: a rank died or stopped while "
               "starting, or the ranks cannot reach each other (try NCCL_DEBUG=INFO)",
               peers ? "; " + peers->diagnose() : ""));
  }
  for (const auto& state : states) take_ownership(*state);
}

/// Runs `derive(parent's handle, &child's handle, config)`, a split or a shrink. `child` is null
/// on a rank that joins no group.
template <class Derive>
void derive_handle(const char* function, nccl_state& parent, nccl_state* child, const call& c,
                   Derive derive) {
  const auto made = child != nullptr ? child->resources : std::make_shared<nccl_resources>();
  const int ranks = child != nullptr ? child->size : 0;
  const auto create = [=, from = parent.resources] {
    // An explicit config, or the child would inherit its parent's.
    check(function, derive(from->handle, &made->handle, ranks != 0 ? config_in(*made) : nullptr));
    settle(function, from->handle);
    if (ranks != 0) finish_creation(function, *made, ranks);
  };
  try {
    run_bounded(parent, c, create, [made] { abort_handles({made}); });
  } catch (const backend_error&) {
    // A failed job still writes a handle, to be aborted after its parent has stopped.
    if (child != nullptr) {
      take_ownership(*child);
      child->mark_failed("it could not be made");
    }
    throw;
  }
  if (child != nullptr) take_ownership(*child);
  parent.confirm();
}

template <class = deferred>
void split_natively(nccl_state& parent, nccl_state* child, const group_plan& plan) {
  parent.confirmed = parent.history.recorded() - 1;  // the split itself is still pending
  derive_handle("ncclCommSplit", parent, child, plan.origin,
                [color = child != nullptr ? plan.color : NCCL_SPLIT_NOCOLOR,
                 key = child != nullptr ? child->rank : 0](ncclComm_t from, ncclComm_t* made,
                                                           ncclConfig_t* settings) {
                  return ncclCommSplit(from, color, key, made, settings);
                });
  if (child == nullptr) return;
  if (parent.peers) child->peers = parent.peers->link_for(*child, plan.split_key(parent));
  if (parent.kin.shares_with_children) {
    if (!parent.kin.stop_flag) parent.kin.stop_flag = std::make_shared<std::atomic<bool>>();
    child->kin.stop_flag = parent.kin.stop_flag;
  }
}

template <class = deferred>
appointment meet_in_store(const nccl_state& parent, const nccl_state& child, const group_plan& plan,
                          const deadline& limit) {
  const std::string topic = concat(parent.peers->key(), " ", name_of(plan.origin.kind), " {",
                                   join(plan.members, plan.members.size()), "} ", plan.name);
  return agree_on_id(parent.peers->shared_store(), {topic, plan.members, child.rank, ""}, limit);
}

/// The parent's handle plays no part in this.
template <class = deferred>
void start_afresh(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                  const appointment& agreed, const deadline& limit) {
  child->peers = parent.peers->link_for(*child, "spancl/" + agreed.token);
  initialise({child}, agreed.id, limit);
}

template <class = deferred>
void make_new_group(const nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                    const group_plan& plan) {
  if (!parent.peers) {
    throw argument_error(parent.message(
        plan.origin, "the members need a store to meet in; give one to connect, borrow or adopt"));
  }
  with_context(parent.message(plan.origin, quote(plan.name) + ": "), [&] {
    const deadline limit = parent.new_deadline();
    start_afresh(parent, child, meet_in_store(parent, *child, plan, limit), limit);
  });
}

/// `obstacle` is why the survivors cannot meet in a store instead.
template <class = deferred>
void shrink_natively(nccl_state& parent, [[maybe_unused]] nccl_state& child, const group_plan& plan,
                     const std::string& obstacle) {
  const auto refusal = [&](std::string_view cause) {
    return backend_error(parent.message(
        plan.origin, concat("the survivors cannot meet: ", obstacle, "; and ", cause)));
  };
  // Before NCCL could revoke, stopping a communicator freed its handle.
  if (!parent.has(parent.is_owned ? since::revoke : since::shrink)) {
    throw refusal("shrinking without a store needs NCCL 2.28.7, in both header and library");
  }
  if (parent.handle == nullptr) throw refusal("NCCL's handle was lost to a timeout");
  if (const ncclResult_t now = state_of(parent.handle); now != ncclSuccess) {
    throw refusal(
        concat("NCCL cannot shrink a handle that holds an error: ", ncclGetErrorString(now)));
  }
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  std::vector<int> lost;
  for (int rank = 0; rank < parent.size; ++rank) {
    if (!std::binary_search(plan.members.begin(), plan.members.end(), rank)) lost.push_back(rank);
  }
  derive_handle("ncclCommShrink", parent, &child, plan.origin,
                [lost](ncclComm_t from, ncclComm_t* made, ncclConfig_t* settings) {
                  std::vector<int> sorted_in_place = lost;
                  return weak_shrink(from, sorted_in_place.data(), static_cast<int>(lost.size()),
                                     made, settings, NCCL_SHRINK_ABORT);
                });
  if (parent.peers) child.peers = parent.peers->link_for(child, parent.peers->key() + "/shrunk");
#endif
}

/// Starting afresh is the sturdier way, since it needs nothing of a parent that has failed. NCCL's
/// own is for when the store has gone with the rank that served it, which all survivors see alike.
template <class = deferred>
void make_shrunk(nccl_state& parent, const std::shared_ptr<nccl_state>& child,
                 const group_plan& plan) {
  // An owned one has been stopped. A borrowed one's kernel would block the stream for the child.
  if (parent.handle != nullptr && !std::exchange(parent.is_stopped, true)) try_revoke(parent);
  std::string obstacle = "there is no store";
  const bool has_met = parent.peers && with_context(parent.message(plan.origin, ""), [&] {
                         const deadline limit = parent.new_deadline();
                         appointment agreed{};
                         try {
                           // A stopped server shows at once in a question that does not wait.
                           if (child->size > 1)
                             parent.peers->shared_store().get(parent.peers->key(), {});
                           agreed = meet_in_store(parent, *child, plan, limit);
                         } catch (const backend_error& failure) {
                           obstacle = failure.what();
                           return false;
                         }
                         start_afresh(parent, child, agreed, limit);
                         return true;
                       });
  if (!has_met) shrink_natively(parent, *child, plan, obstacle);
}

/// The state of the group that `plan` describes, or null on a rank that joins none.
template <class Policies>
std::shared_ptr<nccl_state> make_child_state(nccl_state& parent, const group_plan& plan,
                                             const Policies& policies) {
  std::shared_ptr<nccl_state> child;
  try {
    if (!plan.members.empty()) {
      child = with_context(parent.message(plan.origin, ""), [&] {
        return prepare_state(plan.membership_in(parent), plan.options_from(parent), parent.device,
                             policies, &parent);
      });
    }
  } catch (const config_error&) {
    // All of this colour fail alike, but the other colours are waiting for them in NCCL's split.
    if (plan.origin.kind == operation::split) split_natively(parent, nullptr, plan);
    throw;
  }
  if (plan.origin.kind == operation::split) {
    split_natively(parent, child.get(), plan);
  } else if (plan.origin.kind == operation::shrink) {
    make_shrunk(parent, child, plan);
  } else {
    make_new_group(parent, child, plan);
  }
  return child;
}

}  // namespace spancl::inline v1::detail
