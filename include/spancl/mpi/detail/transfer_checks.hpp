#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/detail/compare/calls.hpp>
#include <spancl/detail/state/communicator_state.hpp>
#include <spancl/mpi/detail/runtime.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <list>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

/// Checked mode for sends and receives. Each end sends the other a summary beside the data, and
/// compares the other's once it has arrived, so a correct send does not wait for its receive.
class transfer_checks {
 public:
  void start(const communicator_state& state, const call& c, MPI_Comm comm) {
    const bool is_send = c.kind == operation::send;
    check& added = checks_.emplace_back();
    added.own = state.history.upcoming(c);
    added.own.where.resize(std::min(added.own.where.size(), longest_summary / 2));
    added.sent = encode(added.own);
    MPI_Irecv(added.received.data(), longest_summary, MPI_BYTE, c.peer,
              is_send ? receive_summary_tag : send_summary_tag, comm, &added.receiving);
    MPI_Isend(added.sent.data(), static_cast<int>(added.sent.size()), MPI_BYTE, c.peer,
              is_send ? send_summary_tag : receive_summary_tag, comm, &added.sending);
  }

  [[nodiscard]] bool empty() const { return checks_.empty(); }

  /// True if a receive's summary has not arrived. It is on its way once the data has come.
  [[nodiscard]] bool lacks_a_sender() const {
    return std::any_of(checks_.begin(), checks_.end(),
                       [](const check& one) { return one.own.what.kind == operation::recv; });
  }

  /// Compares the summaries that have arrived. If two differ, it fails the communicator and throws.
  void compare(communicator_state& state) {
    std::string fault;
    checks_.remove_if([&](check& one) {
      int has_arrived = 0;
      int is_sent = 0;
      MPI_Test(&one.receiving, &has_arrived, MPI_STATUS_IGNORE);
      MPI_Test(&one.sending, &is_sent, MPI_STATUS_IGNORE);
      if (has_arrived == 0 || is_sent == 0) return false;
      const auto other = decode<past_call>({one.received.data(), one.received.size()});
      if (fault.empty()) fault = compare_calls(one.own, other, state.group());
      return true;
    });
    if (fault.empty()) return;
    state.health.fail(fault);
    state.stop();
    throw mismatch_error(fault);
  }

  void abandon(std::chrono::milliseconds timeout) noexcept {
    for (check& one : checks_) {
      cancel_receive(one.receiving, timeout);
      if (one.sending != MPI_REQUEST_NULL) MPI_Request_free(&one.sending);
    }
    if (!checks_.empty()) leak(std::exchange(checks_, {}));  // MPI may still read what was sent
  }

 private:
  static constexpr std::size_t longest_summary = 256;

  struct check {
    past_call own;
    std::string sent;
    std::array<char, longest_summary> received{};
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Request receiving = MPI_REQUEST_NULL;
  };

  std::list<check> checks_;  // MPI holds their addresses
};

}  // namespace SPANCL_NAMESPACE::detail::host
