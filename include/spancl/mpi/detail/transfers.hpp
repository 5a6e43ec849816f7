#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/mpi/detail/comparing.hpp>
#include <spancl/mpi/detail/runtime.hpp>

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <list>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// Checked mode for sends and receives. Each end sends the other a summary beside the data, and
/// compares the other's once it has arrived, so a correct send does not wait for its receive.
class transfer_checks {
 public:
  void start(const communicator_state& state, const call& c, MPI_Comm comm) {
    const bool is_send = c.kind == operation::send;
    check& added = checks_.emplace_back();
    added.own = state.history.upcoming(c);
    added.own.where.resize(std::min(added.own.where.size(), longest_summary / 4));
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
      if (fault.empty())
        fault = compare_ends(state, one.own, {one.received.data(), one.received.size()});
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
  static constexpr std::size_t longest_summary = 512;  // with room for the longest label

  struct check {
    past_call own;
    std::string sent;
    std::array<char, longest_summary> received{};
    MPI_Request sending = MPI_REQUEST_NULL;
    MPI_Request receiving = MPI_REQUEST_NULL;
  };

  std::list<check> checks_;  // MPI holds their addresses
};

/// The sends and receives that a communicator has not yet waited for. Those of a batch are started
/// only when it ends.
class transfer_list {
 public:
  /// Sends from constant bytes, and receives into others.
  template <class Byte>
  void add(Byte* data, int bytes, int peer, int tag) {
    list_.push_back({const_cast<std::byte*>(data), bytes, peer, tag, std::is_const_v<Byte>});
  }

  void drop_unstarted() noexcept { list_.resize(started_); }

  /// Starts those that have been added, or fails the communicator.
  void start(auto& state, const call& c) {
    for (; started_ < list_.size(); ++started_) {
      // Open MPI sets aside the sends that find its queue full, and then walks through all of them
      // again and again. So a long batch lets messages move while it is being started.
      if (started_ % 16 == 15) make_progress(MPI_COMM_SELF);
      auto& [data, bytes, peer, tag, is_send, request] = list_[started_];
      state.check(c,
                  is_send ? MPI_Isend(data, bytes, MPI_BYTE, peer, tag, state.handle, &request)
                          : MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, state.handle, &request),
                  is_send ? "MPI_Isend" : "MPI_Irecv");
    }
  }

  /// While it is held, more transfers are coming that must progress together with these.
  void hold() noexcept { ++holds_; }
  void release() noexcept { --holds_; }
  [[nodiscard]] bool is_held() const noexcept { return holds_ != 0; }

  /// Waits for them all, or fails the communicator.
  void finish(auto& state, const call& c) {
    for (transfer& one : list_) {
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
    clear();
  }

  transfer_checks checks;

  /// MPI cannot take back a send, so those are only let go of.
  void abandon(std::chrono::milliseconds timeout) noexcept {
    for (transfer& one : list_) {
      if (!one.is_send) cancel_receive(one.request, timeout);
      if (one.request != MPI_REQUEST_NULL) MPI_Request_free(&one.request);
    }
    clear();
    checks.abandon(timeout);
  }

 private:
  void clear() noexcept {
    list_.clear();
    started_ = 0;
  }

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
    std::byte* data;
    int bytes;
    int peer;
    int tag;
    bool is_send;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  [[noreturn, gnu::cold]] static void fail(auto& state, const call& c, transfer one, int code,
                                           int arrived) {
    const std::string what =
        concat(one.is_send ? "the send of " : "the receive of ", one.bytes,
               one.is_send ? " bytes to rank " : " bytes from rank ", one.peer);
    if (code == timed_out) state.time_out(c, " waiting for " + what);
    const int error_class = code != MPI_SUCCESS ? class_of(code) : MPI_ERR_COUNT;
    const std::string cause =
        code != MPI_SUCCESS ? describe_failure(what, code) : concat(what, " got only ", arrived);
    if (one.tag == composed_tag && (code == MPI_SUCCESS || error_class == MPI_ERR_TRUNCATE))
      state.fail_as_unequal(c, cause);
    state.fail_with(c, cause, error_class);
  }

  std::vector<transfer> list_;
  std::size_t started_ = 0;
  int holds_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
