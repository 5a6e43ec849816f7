#pragma once

// What the ranks of a new communicator say in their rendezvous. A backend that has something to
// exchange there, such as NCCL's ids, holds the rendezvous itself.

#include <spancl/detail/rendezvous/rendezvous.hpp>
#include <spancl/detail/rendezvous/standoff.hpp>
#include <spancl/groups/detail/group_plan.hpp>

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The options that must be equal on all ranks of a new job. Its groups inherit them.
inline term_list job_terms(const options& effective) {
  return {effective.checked ? "checked mode on" : "checked mode off"};
}

/// `parent` has a store.
inline rendezvous_request group_request(const communicator_state& parent, const group_plan& plan,
                                        term_list terms) {
  const peer_link& peers = *parent.links.peers();
  rendezvous_request request{concat(peers.key(), "/", plan.topic()), plan.members,
                             plan.index_of(parent.rank), std::move(terms)};
  const auto finder = plan.may_overlap
                          ? nullptr
                          : std::make_shared<standoff_finder>(
                                peers.shared_store(), peers.key() + "/waiting", parent.rank,
                                parent.size, request.topic, plan.describe());
  request.why_never = [finder, &peers](std::span<const int> absent) -> rendezvous_outcome {
    using kind = rendezvous_outcome::kind;
    if (const std::vector<int> gone = peers.departed(absent); !gone.empty())
      return {kind::timeout, concat(name_ranks(gone), " never came, and left the job")};
    std::string standoff = finder ? finder->look(absent) : "";
    return {standoff.empty() ? kind::agreed : kind::mismatch, std::move(standoff)};
  };
  return request;
}

/// `token` is that of the group's rendezvous.
inline void link_group(const communicator_state& parent, communicator_state& child,
                       const std::string& token) {
  parent.links.peers()->link(child, concat("spancl/", token));
}

}  // namespace SPANCL_NAMESPACE::detail
