#pragma once

// How a new communicator of either backend meets its other ranks in the store, and comes under the
// watchdog. These are the ways into that cold code, which linking.ipp defines.

#include <spancl/core/detail/function_ref.hpp>
#include <spancl/groups/detail/group_plan.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// For a communicator that has been made, in case it has no store. `parent` may be null.
SPANCL_DETAIL_ENTRY void watch_without_store(communicator_state& state,
                                             const communicator_state* parent);

/// Links the first communicator of a job. `token` is unique to the job and equal on all its ranks.
SPANCL_DETAIL_ENTRY void link_to_job(communicator_state& state,
                                     const std::shared_ptr<store>& shared, const std::string& token,
                                     int ranks_per_process = 1);

/// Waits until all ranks of `state` have come with the same `topic`, and links it as a new job.
SPANCL_DETAIL_ENTRY void meet_as_job(communicator_state& state,
                                     const std::shared_ptr<store>& shared, const std::string& topic,
                                     const call& c);

/// Waits until all members of `plan` have come, and links `child`. `parent` has a store.
SPANCL_DETAIL_ENTRY void meet_as_group(const communicator_state& parent, communicator_state& child,
                                       const group_plan& plan);

SPANCL_DETAIL_ENTRY std::vector<int> ranks_of_color(const communicator_state& state,
                                                    const group_plan& plan,
                                                    const std::vector<std::string>& terms,
                                                    pair_gatherer gather);

/// The first step of a split, on all ranks of the parent. All of them throw unless they have the
/// same division, and those of each colour have the same `terms`.
template <class Backend>
void choose_members(const Backend& b, group_plan& plan, const std::vector<std::string>& terms) {
  plan.members = ranks_of_color(b.state(), plan, terms, [&](auto first, auto second) {
    return exchange_values<operation::all_gather>(b, plan.origin, {first, second});
  });
}

/// Throws `mismatch_error` unless the ranks of a new job, which need not have a store, can work
/// together. `gather` returns every rank's text in rank order, each padded to one length.
SPANCL_DETAIL_ENTRY void compare_job_terms(const communicator_state& state, const call& c,
                                           bool has_store,
                                           function_ref<std::string_view(std::string_view)> gather);

}  // namespace SPANCL_NAMESPACE::detail

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/groups/detail/linking.ipp>
#endif
