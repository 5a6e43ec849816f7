#pragma once

// What the rest of the host backend needs to know about MPI as a whole.

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>

#include <mpi.h>

#include <array>
#include <atomic>
#include <chrono>
#include <string>
#include <string_view>
#include <thread>

namespace SPANCL_NAMESPACE::detail::host {

// The library's tags are the upper half of those that every MPI has.
inline constexpr int first_meeting_tag = 16384;
inline constexpr int composed_tag = 32766;
inline constexpr int message_tag = 32767;

inline bool is_finalized() noexcept {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

/// Answers `is_finalized` with one load: asking MPI would cost a short collective a percent or two.
/// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`, and this is one.
class finalize_watch {
 public:
  finalize_watch() {
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &notice, &key_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
  }

  finalize_watch(const finalize_watch&) = delete;
  finalize_watch(finalize_watch&&) = delete;
  finalize_watch& operator=(const finalize_watch&) = delete;
  finalize_watch& operator=(finalize_watch&&) = delete;

  ~finalize_watch() {
    if (has_begun_ || host::is_finalized()) return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

  [[nodiscard]] bool is_finalized() const { return has_begun_ && host::is_finalized(); }

 private:
  static int notice(MPI_Comm /*self*/, int /*key*/, void* watch, void* /*extra*/) {
    static_cast<finalize_watch*>(watch)->has_begun_ = true;
    return MPI_SUCCESS;
  }

  int key_ = MPI_KEYVAL_INVALID;
  std::atomic<bool> has_begun_ = false;
};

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

/// Calls `done` until it returns true, or returns false after `timeout`. After `busy_time` it
/// yields between calls. It never sleeps, because MPI moves data only while it is being called.
template <class Predicate>
bool spin_until(std::chrono::milliseconds timeout, std::chrono::microseconds busy_time,
                Predicate done) {
  const auto is_done_soon = [&] {
    for (int tries = 0; tries < 64; ++tries) {
      if (done()) return true;
    }
    return false;
  };
  if (busy_time.count() != 0) {
    if (is_done_soon()) return true;
    const auto busy_end = deadline::clock::now() + busy_time;
    while (deadline::clock::now() < busy_end) {
      if (is_done_soon()) return true;
    }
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
  const bool has_ended = spin_until(timeout, std::chrono::microseconds(100), [&] {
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

}  // namespace SPANCL_NAMESPACE::detail::host
