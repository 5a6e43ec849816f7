#pragma once

// Making the MPI communicators that the library owns. The calls that do so have no deadline, so the
// ranks first meet in a way that has one.

#include <spancl/core/detail/error_context.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/detail/state/effective_options.hpp>
#include <spancl/detail/state/tracing.hpp>
#include <spancl/groups/detail/linking.hpp>
#include <spancl/mpi/detail/backend.hpp>
#include <spancl/mpi/detail/member_meeting.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

/// Members only. Reads `parent` but changes nothing in it, since several threads may be here.
inline void create_among_members(const host_state& parent, const group_plan& plan,
                                 host_state& child) {
  const int tag = first_rendezvous_tag + (2 * static_cast<int>(stable_hash(plan.topic()) % 8000));
  const std::string context = parent.message(plan.origin, "");
  std::optional<member_meeting> meeting;
  if (parent.links.peers()) {
    meet_as_group(parent, child, plan);
  } else {
    with_context(context, [&] { meeting.emplace(parent, plan, tag).attend(); });
  }
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group some = MPI_GROUP_NULL;
  MPI_Comm_group(parent.handle, &all);
  MPI_Group_incl(all, child.size, plan.members.data(), &some);
  const int code = MPI_Comm_create_group(parent.handle, some, tag + 1, &child.handle);
  MPI_Group_free(&some);
  MPI_Group_free(&all);
  with_context(context, [&] {
    check_mpi("MPI_Comm_create_group", code);
    if (meeting) meeting->end(child.handle);
  });
}

inline std::string_view gather_summaries(communicator_state& base, const call& c,
                                         std::string_view own) {
  auto& state = static_cast<host_state&>(base);
  return gather_texts(state.handle, state.scratch, own,
                      [&](auto... arguments) { return state.finishes(c, arguments...); });
}

/// A duplicate keeps the library's messages and error handler apart from the caller's.
inline MPI_Comm duplicate(MPI_Comm comm, host_state& state, const call& c) {
  auto made = std::make_unique<MPI_Comm>(MPI_COMM_NULL);
  MPI_Request request = MPI_REQUEST_NULL;
  int code = MPI_Comm_idup(comm, made.get(), &request);
  if (code == MPI_SUCCESS) code = finish_request(request, state.settings.timeout);
  if (code == timed_out) {
    leak(std::move(made));  // MPI may still write there
    throw timeout_error(state.message(c, concat("timed out after ", state.settings.timeout,
                                                "; every rank of the MPI communicator must call ",
                                                name_of(c.kind), ", and some never did")));
  }
  with_context(state.message(c, ""), [&] { check_mpi("MPI_Comm_idup", code); });
  MPI_Comm_set_errhandler(*made, MPI_ERRORS_RETURN);
  return *made;
}

inline void begin_comparing(host_state& state, const call& c) {
  if (state.size == 1) return;
  state.audit.open(duplicate(state.handle, state, c), [&state] { state.window.announce_close(); });
}

inline std::shared_ptr<host_state> make_state(membership members, options effective,
                                              const host_state* parent = nullptr) {
  auto state = std::make_shared<host_state>(std::move(members), std::move(effective), parent);
  trace_if_asked(*state, parent, /*is_on_gpu=*/false);
  if (state->settings.checked && state->size > 1)
    check_collectives(*state, {&gather_summaries, &is_finalized});
  return state;
}

/// Null for a rank that takes part in a split but joins no group.
inline std::shared_ptr<host_state> create_child(host_state& parent, group_plan plan) {
  if (plan.origin.kind == operation::split) choose_members(mpi_backend(parent), plan, {});
  std::shared_ptr<host_state> child;
  if (!plan.members.empty()) {
    child = make_state(plan.membership_in(parent), plan.options_from(parent), &parent);
    child->piece_limit = parent.piece_limit;
  }
  if (plan.origin.kind == operation::split) {
    parent.barrier(plan.origin);  // the exchange of colours was the first of the two meetings
    MPI_Comm made = MPI_COMM_NULL;
    parent.check(plan.origin,
                 MPI_Comm_split(parent.handle, child ? plan.color : MPI_UNDEFINED,
                                child ? child->rank : 0, &made),
                 "MPI_Comm_split");
    if (!child) return nullptr;
    child->handle = made;
    if (parent.links.peers()) parent.links.peers()->link(*child, plan.split_key(parent));
  } else {
    create_among_members(parent, plan, *child);
  }
  MPI_Comm_set_errhandler(child->handle, MPI_ERRORS_RETURN);
  begin_comparing(*child, plan.origin);
  watch_without_store(*child, &parent);
  return child;
}

inline membership membership_of(MPI_Comm comm, const call& c) {
  const auto [rank, size] = with_context(concat(name_of(c.kind), " at ", c.where, ": "),
                                         [&] { return rank_and_size(comm); });
  return membership::whole_job(rank, size);
}

/// Rank 0's random token, which keeps this communicator apart from all others in a store.
inline std::string share_token(host_state& state, const call& c) {
  const std::string token = random_token();
  char* staged = reinterpret_cast<char*>(state.staging.reserve(token.size()));
  const auto bytes = static_cast<int>(token.copy(staged, token.size()));
  if (!state.finishes(c, "MPI_Ibcast", MPI_Ibcast, staged, bytes, MPI_BYTE, 0)) state.time_out(c);
  return {staged, token.size()};
}

inline std::shared_ptr<host_state> create_borrowed(MPI_Comm comm, options given,
                                                   std::shared_ptr<store> shared, const call& c) {
  auto state = make_state(membership_of(comm, c), effective_options(std::move(given)));
  state->handle = duplicate(comm, *state, c);
  state->borrowed = comm;
  compare_job_terms(*state, c, shared != nullptr, [&](std::string_view own) {
    const std::string_view all = gather_summaries(*state, c, own);
    if (all.empty()) state->time_out(c);
    return all;
  });
  begin_comparing(*state, c);
  if (shared) meet_as_job(*state, shared, "mpi/" + share_token(*state, c), c);
  watch_without_store(*state, nullptr);
  return state;
}

}  // namespace SPANCL_NAMESPACE::detail::host
