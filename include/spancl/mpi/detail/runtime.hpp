#pragma once

// What the rest of the host backend needs to know about MPI as a whole.

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <mpi.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

// The library's tags are the upper half of those that every MPI has.
inline constexpr int first_rendezvous_tag = 16384;
inline constexpr int standoff_tag = 32763;
inline constexpr int receive_summary_tag = 32764;
inline constexpr int send_summary_tag = 32765;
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

inline void check_mpi(std::string_view function, int code) {
  if (code != MPI_SUCCESS) throw backend_error(describe_failure(function, code), class_of(code));
}

/// This process's rank in `comm`, and its size. Throws `argument_error` if it cannot be used.
inline std::pair<int, int> rank_and_size(MPI_Comm comm) {
  const auto require = [](bool condition, const char* otherwise) {
    if (!condition) throw argument_error(otherwise);
  };
  int answer = 0;
  MPI_Initialized(&answer);
  require(answer != 0, "MPI_Init has not been called");
  require(!is_finalized(), "MPI_Finalize has been called");
  require(comm != MPI_COMM_NULL, "the MPI communicator is MPI_COMM_NULL");
  require(MPI_Comm_test_inter(comm, &answer) == MPI_SUCCESS, "the MPI communicator is not valid");
  require(answer == 0, "the MPI communicator is an intercommunicator");
  std::pair<int, int> found;
  MPI_Comm_rank(comm, &found.first);
  MPI_Comm_size(comm, &found.second);
  return found;
}

/// Lets MPI move whatever messages this process has in flight, on any communicator.
inline void make_progress(MPI_Comm comm) noexcept {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, first_rendezvous_tag - 1, comm, &found, MPI_STATUS_IGNORE);
}

inline bool has_unmatched_message(MPI_Comm comm) noexcept {
  make_progress(comm);
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
  return found != 0;
}

/// A message that has arrived, if there is one. It probes, because a receive that is cancelled at
/// its deadline may yet have taken a message.
inline std::optional<std::string> try_receive(MPI_Comm comm, int source, int tag) {
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status{};
  int is_found = 0;
  check_mpi("MPI_Improbe", MPI_Improbe(source, tag, comm, &is_found, &message, &status));
  if (is_found == 0) return std::nullopt;
  int size = 0;
  MPI_Get_count(&status, MPI_BYTE, &size);
  std::string bytes(static_cast<std::size_t>(size), '\0');
  check_mpi("MPI_Mrecv", MPI_Mrecv(bytes.data(), size, MPI_BYTE, &message, MPI_STATUS_IGNORE));
  return bytes;
}

/// It never sleeps, because MPI moves data only while it is being called.
constexpr backoff spinning_for(std::chrono::microseconds time) {
  return {.spin_until = time, .yield_until = std::chrono::nanoseconds::max()};
}

/// What `finish_request` returns at its deadline. No MPI error code is negative.
inline constexpr int timed_out = -1;

/// `MPI_Wait` with a deadline. Returns MPI's code, or `timed_out`, also once `gives_up()`.
template <class GivesUp = std::false_type>
int finish_request(MPI_Request& request, std::chrono::milliseconds timeout, GivesUp gives_up = {},
                   MPI_Status* status = MPI_STATUS_IGNORE) {
  int code = MPI_SUCCESS;
  const bool has_ended = poll_until(
      timeout,
      [&] {
        int done = 0;
        code = MPI_Test(&request, &done, status);
        if (done == 0 && code == MPI_SUCCESS && gives_up()) code = timed_out;
        return done != 0 || code != MPI_SUCCESS;
      },
      spinning_for(std::chrono::microseconds(100)));
  return has_ended ? code : timed_out;
}

/// Takes back a receive, so that MPI does not write its buffer later. One that has begun to
/// arrive cannot be taken back, and gets `timeout` to end.
inline void cancel_receive(MPI_Request& request, std::chrono::milliseconds timeout) noexcept {
  if (request == MPI_REQUEST_NULL) return;
  MPI_Cancel(&request);
  if (finish_request(request, timeout) == timed_out) MPI_Request_free(&request);
}

}  // namespace SPANCL_NAMESPACE::detail::host
