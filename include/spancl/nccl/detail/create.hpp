#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/groups/detail/meeting.hpp>
#include <spancl/nccl/detail/config.hpp>
#include <spancl/nccl/detail/full_state.hpp>
#include <spancl/policies/detail/config_terms.hpp>
#include <spancl/policies/detail/erased.hpp>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// A child's config policy is always that of its first ancestor, even if it was made through a
/// reference, whose type has none.
inline void apply_policies(nccl_state& state, const std::shared_ptr<const any_policies>& policies,
                           const config& settings, const nccl_state* parent = nullptr) {
  const stream_share stream = policies->stream_for(state.device, settings);
  // The child of a reference keeps its stream, which the parent may own.
  const bool is_parents = parent != nullptr && parent->policy_stream() == stream;
  state.set_policies(parent != nullptr ? parent->root_policies() : policies,
                     is_parents ? parent->policy_stream() : stream);
}

/// A switch as NCCL will see it: its variable beats the config.
inline bool is_switched_on(const char* variable, bool configured) {
  const std::string forced = find_nccl_variable(variable).value;
  return forced == "0" || forced == "1" ? forced == "1" : configured;
}

/// A state with its config and stream, that only lacks a handle.
inline std::shared_ptr<nccl_state> prepare_state(
    membership members, options effective, int device, const config& settings,
    const std::shared_ptr<const any_policies>& policies, const nccl_state* parent = nullptr) {
  auto state = full_state::make(std::move(members), std::move(effective), device, parent);
  apply_policies(*state, policies, settings, parent);
  const auto native =
      std::make_shared<native_config>(settings, state->settings.name, state->api().version);
  state->handle->configure({native, native->get()});
  state->set_blocking(is_switched_on("NCCL_COMM_BLOCKING", settings.blocking.value_or(true)));
  if (is_switched_on("NCCL_COMM_SPLIT_SHARE_RESOURCES", settings.split_share.value_or(false))) {
    state->handle->sharing.share_with_children();
  }
  return state;
}

/// Staging is allocated now: later, doing so could wait for another rank's kernel in this process.
inline void finish_creation(const char* function, nccl_handle& made, int ranks) {
  made.wait_until_ready(function);
  check_cuda("cudaSetDevice", cudaSetDevice(made.device));
  made.staging.allocate(ranks);
}

inline ncclUniqueId new_id(const nccl_api& api) {
  ncclUniqueId id{};
  const signals_blocked inherited;  // NCCL starts a thread
  api.check("ncclGetUniqueId", api.unique_id(&id));
  return id;
}

/// How many ids a new communicator has. The maker of each serves a run of ranks while NCCL starts.
inline int id_count(const nccl_api& api, int ranks) {
  constexpr int ranks_per_id = 128;
  // With this variable every id is the one address, where only rank 0 serves.
  const bool is_fixed = !find_nccl_variable("NCCL_COMM_ID").value.empty();
  return api.init_scalable != nullptr && !is_fixed ? ((ranks - 1) / ranks_per_id) + 1 : 1;
}

/// Whether `rank` is the first of one of `runs` runs. NCCL puts the longer runs first.
inline bool starts_a_run(int rank, int ranks, int runs) {
  const int length = ranks / runs;
  const int in_longer_runs = (ranks % runs) * (length + 1);
  return rank < in_longer_runs ? rank % (length + 1) == 0 : (rank - in_longer_runs) % length == 0;
}

/// Each member of the rendezvous is a process with `local` consecutive ranks. The result's payload
/// is the ids end to end, since nvcc 13.0 crashes on a vector of that unnamed struct.
inline rendezvous_result agree_on_ids(const nccl_api& api, store& shared, rendezvous_request call,
                                      int local, const deadline& limit) {
  const int ranks = static_cast<int>(call.members.size()) * local;
  const int count = id_count(api, ranks);
  const auto make_own_ids = [&] {
    std::string bytes;
    for (int rank = call.index * local; rank < (call.index + 1) * local; ++rank) {
      if (starts_a_run(rank, ranks, count))
        bytes.append(new_id(api).internal, sizeof(ncclUniqueId));
    }
    return bytes;
  };
  if (count > 1) call.terms.push_back(concat(count, " NCCL ids"));
  if (call.index != 0) call.addition = make_own_ids();
  rendezvous_result agreed = rendezvous(shared, call, make_own_ids, limit);
  if (agreed.payload.size() != static_cast<std::size_t>(count) * sizeof(ncclUniqueId)) {
    throw backend_error("the store holds a damaged NCCL id");
  }
  return agreed;
}

inline ncclResult_t init_rank(nccl_handle& one, int rank, int size, std::string bytes) {
  auto* const ids = reinterpret_cast<ncclUniqueId*>(bytes.data());
  const auto count = static_cast<int>(bytes.size() / sizeof *ids);
  return count > 1 ? one.api.init_scalable(one.destination(), size, rank, count, ids, one.config())
                   : one.api.init_rank(one.destination(), size, *ids, rank, one.config());
}

/// Gives handles to this process's ranks of a new communicator, which are consecutive.
inline void initialise(const state_list& states, const std::string& ids, const deadline& limit) {
  const char* function =
      ids.size() > sizeof(ncclUniqueId) ? "ncclCommInitRankScalable" : "ncclCommInitRankConfig";
  handle_list all;
  for (const auto& state : states) {
    state->handle->in_process = std::make_shared<siblings>(ids.substr(0, sizeof(ncclUniqueId)));
    all.push_back(state->handle);
  }
  const auto create = [function, all, ids, first = states.front()->rank,
                       size = states.front()->size] {
    try {
      int rank = first;
      for_each_in_nccl_group(function, all,
                             [&](nccl_handle& one) { return init_rank(one, rank++, size, ids); });
      for (const auto& one : all) finish_creation(function, *one, size);
    } catch (...) {
      abort_handles(all);
      throw;
    }
  };
  const auto explain = [&](watch_link::reason why) {
    watch_link* const watch = states.front()->links.watch();
    const std::string found = watch ? watch->explain(why) : "";
    return found.empty() ? found : "\n" + found;
  };
  bool is_done = false;
  try {
    is_done = finishes_in_time(limit, all.front()->device, create, [all] { abort_handles(all); });
  } catch (const backend_error& failure) {
    // These two are how NCCL says that another rank has gone.
    if (failure.code() != ncclSystemError && failure.code() != ncclRemoteError) throw;
    throw backend_error(failure.what() + explain(watch_link::reason::error), failure.code());
  }
  // That is no hang, so the watchdog is not to hear of it.
  if (!is_done && limit.is_cut_short()) throw timeout_error(describe_end(limit));
  if (!is_done) {
    throw timeout_error(
        concat("timed out after ", limit.timeout(), " inside ", function,
               ": a rank died or stopped while "
               "starting, or the ranks cannot reach each other (try NCCL_DEBUG=INFO)",
               explain(watch_link::reason::timeout)));
  }
  for (const auto& state : states) state->own_handle();
}

/// The same after a rendezvous. However it ends, no rank will read that rendezvous's keys again.
inline void initialise(const state_list& states, store& shared, const rendezvous_result& agreed,
                       const deadline& limit) {
  const auto clear = [&] {
    try {
      if (!agreed.leftovers.empty()) shared.erase_many(agreed.leftovers);
    } catch (const backend_error&) {  // the communicator matters more
    }
  };
  try {
    initialise(states, agreed.payload, limit);
  } catch (const error&) {
    clear();
    throw;
  }
  clear();
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
