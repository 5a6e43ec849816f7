#pragma once

#include <spancl/core/detail/leak.hpp>
#include <spancl/core/detail/output.hpp>
#include <spancl/detail/batch/open_batch.hpp>
#include <spancl/mpi/detail/arithmetic.hpp>
#include <spancl/mpi/detail/byte_queue.hpp>
#include <spancl/mpi/detail/call_audit.hpp>
#include <spancl/mpi/detail/shared_window.hpp>
#include <spancl/mpi/detail/transfers.hpp>

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <exception>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// One rank of a host communicator.
class host_state final : public communicator_state {
 public:
  host_state(membership members, options effective, const host_state* parent)
      : communicator_state(std::move(members), std::move(effective), parent),
        counts(2 * static_cast<std::size_t>(size)) {
    packing = {.largest_copied = 32U << 10U, .wave = 4U << 20U, .largest_gathered = 16U << 10U};
  }

  host_state(const host_state&) = delete;
  host_state& operator=(const host_state&) = delete;

  ~host_state() override {
    if (is_inherited()) {
      leak(std::move(links));
      return;
    }
    if (std::uncaught_exceptions() > exceptions_at_creation_) stop();
    try {
      close({.kind = operation::close});
    } catch (const mismatch_error& failure) {
      print_report(failure.what());
    } catch (const std::exception& failure) {
      // The watchdog prints the finding of a timeout, once for the whole job.
      const bool is_printed = settings.watch != spancl::watch::off;
      print_report({failure.what(), std::strcspn(failure.what(), is_printed ? "\n" : "")});
    }
    links.clear();
  }

  void close(const call& c) {
    if (handle == MPI_COMM_NULL || is_finalized() || is_inherited()) return;
    const activity_scope scope(progress, activity::waiting);
    if (!failed() && !poll_until(
                         timeout(), [&] { return check_transfers(), transfers.checks.empty(); },
                         spinning_for({}))) {
      time_out(c, " waiting for the receives of its sends");
    }
    // After a failure messages may still come, and would match in whatever reused the context.
    if (failed()) stop();
    // A destructor waits only for ranks that shared memory has kept in step with this one.
    const bool waits = window.is_open() || c.where.line() != 0;
    audit.begin_last_round(waits, c.where.line() != 0);
    window.announce_close();
    const auto most = std::min(timeout(), digest_channel::patience);
    // A rank that has failed for a mismatch may have left this one its reason.
    const auto gives_up = [&] {
      return failed() || (window.is_abandoned() && !window.has_mismatch());
    };
    if (waits) audit.end_last_round(c, most, gives_up);
    audit.leave();
    // So may those of a meeting that failed elsewhere, for which MPICH 5 would end the process.
    if (!failed() && !has_unmatched_message(handle))
      check(c, MPI_Comm_free(&handle), "MPI_Comm_free");
    if (const std::string mismatch = take_mismatch(c); !mismatch.empty())
      throw mismatch_error(mismatch);
  }

  /// In checked mode, throws if an earlier send has turned out not to match its receive.
  void check_transfers() {
    if (!transfers.checks.empty()) transfers.checks.compare(*this);
  }

  void check(const call& c, int code, const char* function) {
    if (code != MPI_SUCCESS) [[unlikely]]
      fail(c, code, function);
  }

  /// Calls MPI's non-blocking collective `start`, with no memory but the two arenas, and waits for
  /// it. False at the deadline.
  template <class Start, class... Arguments>
  bool finishes(const call& c, const char* name, Start start, Arguments... arguments) {
    MPI_Request request = MPI_REQUEST_NULL;
    check(c, start(arguments..., handle, &request), name);
    return await(c, request, name);
  }

  /// It also compares the ranks' calls so far.
  void barrier(const call& c) {
    const bool is_in_time =
        audit.has_channel() ? audit.meet(c, timeout(), [&] { return check_transfers(), failed(); })
                            : finishes(c, "MPI_Ibarrier", MPI_Ibarrier);
    if (!is_in_time) time_out(c);
  }

  /// For a mismatch that the other ranks may not have noticed. Their calls say more than `cause`
  /// does, if they come to compare them.
  [[noreturn, gnu::cold]] void accuse(const call& c, const std::string& cause) {
    window.announce_close();
    audit.accuse(c, cause);
  }

  /// For a collective's message that was not of the size expected.
  [[noreturn, gnu::cold]] void fail_as_unequal(const call& c, const std::string& cause) {
    accuse(c, "the ranks disagree about a count: " + cause);
  }

  void drop_batch() noexcept override { transfers.drop_unstarted(); }

  bool close_batch(const call& c) override {
    if (links.trace()) batch_start_ = trace_clock::now();
    if (in_batch.has_work() && audit.has_mpi_ended())
      throw backend_error(message(c, "MPI_Finalize has been called"));
    transfers.start(*this, c);
    return false;
  }

  void finish_batch(const call& c, bool /*is_in_background*/) override {
    if (!in_batch.has_work()) return;
    transfers.finish(*this, c);
    confirm();
    if (links.trace())
      links.trace()->add({0, history.recorded(), batch_start_, trace_clock::now()});
  }

  void stop() noexcept override {
    if (is_finalized()) return;
    transfers.abandon(usual_timeout());
    window.abandon();
    audit.depart();
  }

  /// Collective. MPI's calls for it have no deadline, so barriers come first. It takes two, because
  /// a late rank passes the first even if the others have given up on it.
  [[gnu::cold, gnu::noinline]] void open_window(const call& c) {
    if (size == 1) return window.do_without();
    barrier(c);
    barrier(c);
    window.open(handle, rank, size);
  }

  pair_queues& pair_with(int peer) {
    if (pairs_.empty()) pairs_.resize(global_ranks.size());
    return pairs_[static_cast<std::size_t>(peer)];
  }

  MPI_Comm handle = MPI_COMM_NULL;    // the library's own; it returns its errors
  MPI_Comm borrowed = MPI_COMM_NULL;  // what `handle` is a duplicate of, if anything

  /// The most bytes that one MPI call is given, far from what overflows an `int`. It is a multiple
  /// of 8 and equal on all ranks; only tests change it.
  std::size_t piece_limit = std::size_t{1} << 30U;

  shared_window window;
  call_audit audit{*this};
  transfer_list transfers;

  std::vector<int> counts;  // two arrays, for MPI's variable-size calls
  std::vector<term> terms;  // one for each rank, in a reduction through the window
  arena staging;
  arena scratch;

 private:
  [[noreturn, gnu::cold, gnu::noinline]] void fail(const call& c, int code, const char* function) {
    if (class_of(code) == MPI_ERR_TRUNCATE) fail_as_unequal(c, describe_failure(function, code));
    fail_with(c, describe_failure(function, code), class_of(code));
  }

  bool await(const call& c, MPI_Request& request, const char* function) {
    try {
      const int code =
          finish_request(request, timeout(), [&] { return check_transfers(), failed(); });
      if (code == MPI_SUCCESS) return true;
      if (code != timed_out) fail(c, code, function);
    } catch (const error&) {
      leak_arenas();
      throw;
    }
    leak_arenas();
    return false;
  }

  void leak_arenas() noexcept {
    staging.leak();
    scratch.leak();
  }

  std::vector<pair_queues> pairs_;
  trace_clock::time_point batch_start_;
  int exceptions_at_creation_ = std::uncaught_exceptions();
};

/// Runs an MPI collective. No rank can batch a blocking form, and it uses only staged memory, so it
/// can be MPI's non-blocking collective and have a deadline.
template <class Blocking, class Immediate, class... Arguments>
void run_either(host_state& state, const call& c, const char* name, Blocking blocking,
                Immediate immediate, Arguments... arguments) {
  if (!is_blocking_form(c.kind)) return state.check(c, blocking(arguments..., state.handle), name);
  if (!state.finishes(c, name, immediate, arguments...)) state.time_out(c);
}

/// Calls `step(offset, bytes)` for each piece of `total` bytes.
template <class Step>
void for_each_piece(std::size_t total, std::size_t limit, Step step) {
  for (std::size_t offset = 0; offset < total; offset += limit) {
    step(offset, std::min(limit, total - offset));
  }
}

}  // namespace SPANCL_NAMESPACE::detail::host
