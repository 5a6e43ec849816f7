#pragma once

#include <spancl/detail/rendezvous/follower.hpp>
#include <spancl/detail/rendezvous/leader.hpp>

#include <algorithm>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Tells the followers why the rendezvous failed. A store that fails too must not hide that cause.
inline void announce_failure(rendezvous_leader& leader, store& shared,
                             const rendezvous_outcome& outcome) {
  try {
    shared.erase_many(leader.announce(outcome));
  } catch (const backend_error&) {  // the caller throws the cause
  }
}

/// Leads a rendezvous up to the point where all have come and agree, or throws.
inline void wait_for_followers(rendezvous_leader& leader, store& shared,
                               const rendezvous_request& request, const deadline& limit) {
  const rendezvous_outcome outcome = leader.gather();
  if (outcome.result == rendezvous_outcome::kind::agreed) return;
  announce_failure(leader, shared, outcome);
  if (leader.has_other_leader() && shared.get(leader_key(request.topic), {})) {
    // Joining the other leader lets it and its followers see the conflict too, and it knows more.
    try {
      rendezvous_follower(shared, request,
                          deadline(std::min(limit.remaining(), request.reply_time())))
          .join();
    } catch (const timeout_error&) {  // the other leader has gone
    }
  }
  outcome.throw_unless_agreed();
}

inline std::string no_payload() { return ""; }

/// Waits until every member has called with the same topic, and gives all of them the string that
/// the leader's `make_payload()` returns then. Data that earlier rendezvous or jobs left in the
/// store is never taken. Store traffic is linear in the number of members, and the number of round
/// trips that any one of them makes does not depend on it.
///
/// Throws `mismatch_error` for a repeated member or differing sizes or terms, and `timeout_error`
/// with the members that never came. If `make_payload` throws, the others throw `backend_error`.
inline rendezvous_result rendezvous(store& shared, const rendezvous_request& request,
                                    const std::function<std::string()>& make_payload,
                                    const deadline& limit) {
  if (request.index < 0 || std::cmp_greater_equal(request.index, request.members.size())) {
    throw argument_error(concat("rank ", request.index, " is not one of ", request.members.size()));
  }
  if (request.members.size() == 1) return {random_token(), make_payload()};
  if (request.index != 0) return rendezvous_follower(shared, request, limit).join();

  rendezvous_leader leader(shared, request, limit);
  wait_for_followers(leader, shared, request, limit);
  const auto pass_on = [&](std::string_view cause) {
    announce_failure(leader, shared,
                     {rendezvous_outcome::kind::failed,
                      concat("rank ", request.members.front(), " failed: ", cause)});
  };
  rendezvous_result result{leader.token(), {}, {}, leader.shares_gpu()};
  try {
    if (request.when_all_have_come)
      request.when_all_have_come(static_cast<int>(request.members.size()));
    result.payload = make_payload() + leader.additions();
  } catch (const std::exception& failure) {
    pass_on(failure.what());
    throw;
  } catch (...) {
    pass_on("an exception that is no std::exception");
    throw;
  }
  result.leftovers = leader.announce({rendezvous_outcome::kind::agreed, result.payload});
  return result;
}

}  // namespace SPANCL_NAMESPACE::detail
