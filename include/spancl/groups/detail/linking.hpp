#pragma once

// How a new communicator of either backend meets its other ranks in the store, and comes under the
// watchdog. These are the ways into that cold code, which linking.ipp defines.

#include <spancl/groups/detail/group_plan.hpp>

#include <cstdint>
#include <memory>
#include <string>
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

/// This rank's group, given every rank's `split_choice`.
SPANCL_DETAIL_ENTRY std::vector<int> ranks_of_color(const communicator_state& state, const call& c,
                                                    int color,
                                                    const std::vector<std::int64_t>& choices);

}  // namespace SPANCL_NAMESPACE::detail

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/groups/detail/linking.ipp>
#endif
