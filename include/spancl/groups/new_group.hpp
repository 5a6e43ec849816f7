#pragma once

#include <spancl/core/rank_list.hpp>
#include <spancl/groups/split.hpp>

#include <cstddef>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE {
namespace detail {

template <class Comm>
auto run_new_group(const Comm& comm, const group_plan& plan) {
  const call& c = plan.origin;
  const auto backend = backend_of(comm, c.kind, c.where);
  const auto& state = backend.state();
  begin_blocking(backend, c);
  if (require_distinct(state, c, plan.members)[static_cast<std::size_t>(state.rank)] == 0) {
    throw argument_error(state.message(
        c, concat("only members call, but this rank is no member of {", join(plan.members), "}")));
  }
  try {
    return access::make_child(comm, plan);
  } catch (const timeout_error&) {
    backend.state().require_usable(c);  // an abort may have cut the wait short
    throw;
  }
}

}  // namespace detail

/// Makes a communicator of the listed ranks of `comm`, in that order, without the other ranks.
///
/// Only the members call it, all with the same list and name. A rank that is repeated or out of
/// range is an `argument_error`, and so is a caller that is not listed. The same group can be made
/// twice, and disjoint groups can share a name. On the GPU backend the members meet in the job's
/// store, so `comm` needs one. Members that wait for each other in groups of
/// different lists or names get a `mismatch_error` that shows them.
///
/// The child inherits the options and policies, looks up the config for `name`, and may outlive
/// `comm`. The call blocks, and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] group_t<Comm> new_group(
    const Comm& comm, rank_list ranks, std::string_view name = "group",
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    return detail::run_new_group(
        comm,
        {{detail::operation::new_group, where}, std::string(name), {ranks.begin(), ranks.end()}});
  } else {
    __builtin_unreachable();
  }
}

/// Makes a communicator of the ranks of `comm` that are not in `lost_ranks`.
///
/// Only the survivors call it, all with the same list, which must not be empty. They keep their
/// order, and the result keeps the name. `comm` may have failed before, and has always failed
/// afterwards. The work that it had in flight is lost. Even a borrowed NCCL handle is revoked,
/// though it stays the caller's to free.
///
/// On the GPU backend the survivors meet in the job's store. If there is none, or it has gone, they
/// use NCCL's own shrink, which needs NCCL 2.28.7 and a handle that holds no error. The call
/// blocks, and cannot be grouped or captured.
template <class Comm>
[[nodiscard]] group_t<Comm> shrink(const Comm& comm, rank_list lost_ranks,
                                   std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts<Comm>) {
    const detail::call call{.kind = detail::operation::shrink, .where = where};
    const auto backend = detail::backend_of(comm, call.kind, where);
    auto& state = backend.state();
    detail::require_no_batch(state, call);
    backend.require_may_block(call);
    const auto is_lost = detail::require_distinct(state, call, lost_ranks);
    if (lost_ranks.empty()) throw argument_error(state.message(call, "no rank is listed as lost"));
    if (is_lost[static_cast<std::size_t>(state.rank)] != 0) {
      throw argument_error(
          state.message(call, "only survivors call, but this rank is listed as lost"));
    }
    detail::group_plan plan{call, state.settings.name, {}};
    std::vector<int> lost;
    for (int rank = 0; rank < state.size; ++rank) {
      const auto index = static_cast<std::size_t>(rank);
      is_lost[index] == 0 ? plan.members.push_back(rank)
                          : lost.push_back(state.global_ranks[index]);
    }
    if (state.links.watch()) state.links.watch()->note_loss(lost);
    state.health.fail(state.message(call, "it lost " + detail::name_ranks(lost_ranks)));
    state.stop();
    return detail::access::make_child(comm, plan);
  } else {
    __builtin_unreachable();
  }
}

}  // namespace SPANCL_NAMESPACE
