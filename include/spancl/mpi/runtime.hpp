#pragma once

// What the rest of the host backend needs to know about MPI as a whole.

#include <spancl/core/deadline.hpp>
#include <spancl/core/text.hpp>

#include <mpi.h>

#include <array>
#include <chrono>
#include <string>
#include <string_view>
#include <thread>

namespace spancl::inline v1::detail::host {

// The library's tags are the upper half of those that every MPI has.
inline constexpr int first_meeting_tag = 16384;
inline constexpr int composed_tag = 32766;
inline constexpr int message_tag = 32767;

inline bool is_finalized() noexcept {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

/// "MPI_Bcast failed: MPI_ERR_TRUNCATE: message truncated".
inline std::string describe_failure(std::string_view function, int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return concat(function, " failed: ", text.data());
}

inline int class_of(int code) {
  int error_class = MPI_ERR_UNKNOWN;
  MPI_Error_class(code, &error_class);
  return error_class;
}

/// Lets MPI move whatever messages this process has in flight, on any communicator.
inline void make_progress(MPI_Comm comm) noexcept {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, first_meeting_tag - 1, comm, &found, MPI_STATUS_IGNORE);
}

/// Calls `done` until it returns true, or returns false after `timeout`. It yields but never
/// sleeps, because MPI moves data only while it is being called. The clock is not read in the
/// first `eager_tries`, within which a short message has come.
template <class Predicate>
bool spin_until(std::chrono::milliseconds timeout, int eager_tries, Predicate done) {
  for (int tries = 0; tries < eager_tries; ++tries) {
    if (done()) return true;
  }
  const deadline limit(timeout);
  while (!done()) {
    if (limit.expired()) return false;
    std::this_thread::yield();
  }
  return true;
}

/// What `finish_request` returns at its deadline. No MPI error code is negative.
inline constexpr int timed_out = -1;

/// `MPI_Wait` with a deadline. Returns MPI's code, or `timed_out`.
inline int finish_request(MPI_Request& request, std::chrono::milliseconds timeout,
                          MPI_Status* status = MPI_STATUS_IGNORE) {
  int code = MPI_SUCCESS;
  const bool has_ended = spin_until(timeout, 256, [&] {
    int done = 0;
    code = MPI_Test(&request, &done, status);
    return done != 0 || code != MPI_SUCCESS;
  });
  return has_ended ? code : timed_out;
}

/// Takes back a receive, so that MPI does not write its buffer later. One that has begun to
/// arrive cannot be taken back, and gets `timeout` to end.
inline void cancel_receive(MPI_Request& request, std::chrono::milliseconds timeout) noexcept {
  if (request == MPI_REQUEST_NULL) return;
  MPI_Cancel(&request);
  if (finish_request(request, timeout) == timed_out) MPI_Request_free(&request);
}

}  // namespace spancl::inline v1::detail::host
