#pragma once

#include <spancl/detail/rendezvous/follower.hpp>
#include <spancl/detail/rendezvous/leader.hpp>

#include <string>

namespace SPANCL_NAMESPACE::detail {

inline constexpr auto no_payload = [] { return std::string(); };

/// Waits until every member has called with the same topic, and gives all of them the string that
/// the leader's `make_payload()` returns then. Data that earlier rendezvous or jobs left in the
/// store is never taken. Store traffic is linear in the number of members, and the number of round
/// trips that any one of them makes does not depend on it.
///
/// Throws `mismatch_error` for a repeated member or differing sizes or terms, and `timeout_error`
/// with the members that never came. If `make_payload` throws, the others throw `backend_error`.
inline rendezvous_result rendezvous(store& shared, const rendezvous_request& request,
                                    function_ref<std::string()> make_payload,
                                    const deadline& limit) {
  if (request.members.size() == 1) return {random_token(), make_payload()};
  if (request.index != 0) return rendezvous_follower(shared, request, limit).join();
  return rendezvous_leader(shared, request, limit).lead(make_payload);
}

}  // namespace SPANCL_NAMESPACE::detail
