#pragma once

// The host backend only carries summaries of calls. These are the ways into the cold code that
// compares them, which comparing.ipp defines. It names nothing of MPI's, so it is compiled once for
// every MPI.

#include <spancl/detail/state/communicator_state.hpp>

#include <cstddef>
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

/// This rank's checksums, and at most `most` of its last calls.
SPANCL_DETAIL_ENTRY std::string encode_report(const communicator_state& state, std::size_t most);

/// How the calls differ in `all` ranks' reports, which are padded to one length; or nothing. With
/// `are_level`, no rank may have made more calls than another.
SPANCL_DETAIL_ENTRY std::string compare_reports(std::string_view all, bool are_level);

}  // namespace SPANCL_NAMESPACE::detail::host

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/mpi/detail/comparing.ipp>
#endif
