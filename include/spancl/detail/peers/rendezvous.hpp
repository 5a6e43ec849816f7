#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/peers/rendezvous_follower.hpp>
#include <spancl/detail/peers/rendezvous_leader.hpp>
#include <spancl/detail/peers/rendezvous_protocol.hpp>

#include <algorithm>
#include <exception>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Tells the guests why the meeting failed. A store that fails too must not hide that cause.
inline void announce_failure(meeting_leader& leader, const meeting_verdict& verdict) {
  try {
    leader.announce(verdict);
  } catch (const backend_error&) {  // the caller throws the cause
  }
}

/// Leads a meeting up to the point where all have come and agree, or throws.
inline void gather_guests(meeting_leader& leader, store& shared, const invitation& call,
                          const deadline& limit) {
  const meeting_verdict verdict = leader.gather();
  if (verdict.result == meeting_verdict::outcome::agreed) return;
  announce_failure(leader, verdict);
  if (leader.displaced() && shared.get(door_key(call.topic), {})) {
    // Calling on the rival lets it and its guests see the clash too, and it knows more about it.
    try {
      meeting_guest(shared, call, deadline(std::min(limit.remaining(), answer_time))).attend();
    } catch (const timeout_error&) {  // the rival has gone
    }
  }
  verdict.throw_unless_agreed();
}

/// Waits until every member has called with the same topic, and gives all of them the string that
/// the leader's `make_payload()` returns then. Data that earlier meetings or jobs left in the store
/// is never taken, and store traffic is linear in the number of members.
///
/// Throws `mismatch_error` for a repeated member or differing sizes or terms, and `timeout_error`
/// with the members that never came. If `make_payload` throws, the others throw `backend_error`.
template <class Make>
agreement rendezvous(store& shared, const invitation& call, Make make_payload,
                     const deadline& limit) {
  if (call.index < 0 || std::cmp_greater_equal(call.index, call.members.size())) {
    throw argument_error(concat("rank ", call.index, " is not one of ", call.members.size()));
  }
  if (call.members.size() == 1) return {random_token(), make_payload()};
  if (call.index != 0) return meeting_guest(shared, call, limit).attend();

  meeting_leader leader(shared, call, limit);
  gather_guests(leader, shared, call, limit);
  const auto pass_on = [&](std::string_view cause) {
    announce_failure(leader, {meeting_verdict::outcome::failed,
                              concat("rank ", call.members.front(), " failed: ", cause)});
  };
  agreement result{leader.token(), {}};
  try {
    result.payload = make_payload();
  } catch (const std::exception& failure) {
    pass_on(failure.what());
    throw;
  } catch (...) {
    pass_on("an exception that is no std::exception");
    throw;
  }
  leader.announce({meeting_verdict::outcome::agreed, result.payload});
  return result;
}

}  // namespace SPANCL_NAMESPACE::detail
