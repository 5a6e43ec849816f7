#pragma once

#include <spancl/detail/state/communicator_state.hpp>
#include <spancl/mpi/detail/runtime.hpp>
#include <spancl/mpi/detail/transfer_checks.hpp>

#include <mpi.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// The sends and receives that a communicator has started and not yet waited for.
class transfer_list {
 public:
  /// Both return MPI's code.
  int start_send(const std::byte* data, int bytes, int peer, int tag, MPI_Comm comm) {
    transfer& added = started_.emplace_back(transfer{MPI_REQUEST_NULL, peer, bytes, true});
    return MPI_Isend(data, bytes, MPI_BYTE, peer, tag, comm, &added.request);
  }

  int start_receive(std::byte* data, int bytes, int peer, int tag, MPI_Comm comm) {
    transfer& added = started_.emplace_back(transfer{MPI_REQUEST_NULL, peer, bytes, false});
    return MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, comm, &added.request);
  }

  /// While it is held, more transfers are coming that must progress together with these.
  void hold() noexcept { ++holds_; }
  void release() noexcept { --holds_; }
  [[nodiscard]] bool is_held() const noexcept { return holds_ != 0; }

  /// Waits for them all, or fails the communicator.
  void finish(communicator_state& state, const call& c) {
    for (transfer& one : started_) {
      MPI_Status status;
      const int code =
          finish_request(one.request, state.timeout(), [&] { return state.failed(); }, &status);
      if (!checks.empty()) [[unlikely]] {
        compare(state, code == timed_out || one.is_send);
      }
      int arrived = one.bytes;
      if (code == MPI_SUCCESS && !one.is_send) MPI_Get_count(&status, MPI_BYTE, &arrived);
      if (code != MPI_SUCCESS || arrived != one.bytes) [[unlikely]] {
        fail(state, c, one, code, arrived);
      }
    }
    started_.clear();
  }

  transfer_checks checks;

  /// MPI cannot take back a send, so those are only let go of.
  void abandon(std::chrono::milliseconds timeout) noexcept {
    for (transfer& one : started_) {
      if (!one.is_send) cancel_receive(one.request, timeout);
      if (one.request != MPI_REQUEST_NULL) MPI_Request_free(&one.request);
    }
    started_.clear();
    checks.abandon(timeout);
  }

 private:
  /// After a receive it waits for the summaries, which say more than MPI's own error would.
  void compare(communicator_state& state, bool is_hurried) {
    poll_until(
        state.timeout(),
        [&] {
          checks.compare(state);
          return is_hurried || !checks.lacks_a_sender();
        },
        spinning_for({}));
  }

  struct transfer {
    MPI_Request request;
    int peer;
    int bytes;
    bool is_send;
  };

  [[noreturn, gnu::cold]] static void fail(communicator_state& state, const call& c, transfer one,
                                           int code, int arrived) {
    const std::string what =
        concat(one.is_send ? "the send of " : "the receive of ", one.bytes,
               one.is_send ? " bytes to rank " : " bytes from rank ", one.peer);
    if (code == timed_out) state.time_out(c, " waiting for " + what);
    if (code != MPI_SUCCESS) state.fail_with(c, describe_failure(what, code), class_of(code));
    state.fail_with(c, concat(what, " got only ", arrived), MPI_ERR_COUNT);
  }

  std::vector<transfer> started_;
  int holds_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
