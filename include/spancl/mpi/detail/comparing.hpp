#pragma once

// The host backend only carries summaries of calls. These are the ways into the cold code that
// compares them, which comparing.ipp defines. It names nothing of MPI's, so it is compiled once for
// every MPI.

#include <spancl/detail/state/communicator_state.hpp>

#include <span>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail::host {

/// How checked mode reaches the other ranks without a store.
struct summary_carrier {
  /// Every rank's `own` in rank order, each padded to one length. Empty at the deadline.
  std::string_view (*gather)(communicator_state& state, const call& c, std::string_view own);
  bool (*has_ended)();
};

SPANCL_DETAIL_ENTRY void check_collectives(communicator_state& state, summary_carrier carrier);

/// How the `other` end of a transfer, which is encoded, differs from this rank's; or nothing.
SPANCL_DETAIL_ENTRY std::string compare_ends(const communicator_state& state, const past_call& own,
                                             std::string_view other);

/// How the ranks' summaries differ. One that is not known is null.
SPANCL_DETAIL_ENTRY std::string compare_summaries(const communicator_state& state,
                                                  std::span<const call_summary* const> by_rank);

}  // namespace SPANCL_NAMESPACE::detail::host

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/mpi/detail/comparing.ipp>
#endif
