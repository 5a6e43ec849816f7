#pragma once

#include <spancl/core/call.hpp>
#include <spancl/core/error.hpp>
#include <spancl/mpi/reducer.hpp>
#include <spancl/mpi/runtime.hpp>
#include <spancl/mpi/shared_window.hpp>
#include <spancl/mpi/state.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>

namespace spancl::inline v1::detail::host {

/// One all-reduce through a shared window, a slot's worth at a time.
///
/// Every total is added up in rank order, so all ranks get the same bits.
class shared_all_reduce {
 public:
  shared_all_reduce(host_state& state, const call& c, std::size_t bytes)
      : state_(state),
        window_(*state.window),
        call_(c),
        how_(c, state.size),
        bytes_(bytes),
        type_and_op_((static_cast<std::uint64_t>(c.type.type) << 8U) |
                     static_cast<std::uint64_t>(c.op.code)) {}

  void run(const std::byte* in, std::byte* out) {
    for_each_piece(bytes_, slot::capacity, [&](std::size_t at, std::size_t bytes) {
      if (state_.size == 2) {
        reduce_in_pair(in + at, out + at, bytes);
        return;
      }
      how_.contribute(in + at, next_slot(), bytes);
      show_and_wait();
      if (bytes <= longest_unsliced) {
        add_up(0, bytes, out + at);
      } else {
        add_up_in_slices(bytes, out + at);
      }
    });
  }

 private:
  // Up to here, reading every rank's whole chunk costs less than waiting a second time.
  static constexpr std::size_t longest_unsliced = 4096;
  static constexpr std::size_t cache_line = 64;

  std::byte* next_slot() {
    window_.advance();
    return data_of(state_.rank);
  }

  [[nodiscard]] std::byte* data_of(int rank) const { return window_.slot_of(rank).data.data(); }

  /// Two ranks trade buffers: each fills the one that it has just read. That one is in its cache
  /// and has no other reader, which halves the traffic between the cores.
  void reduce_in_pair(const std::byte* in, std::byte* out, std::size_t bytes) {
    window_.advance();
    const int filled = state_.rank ^ static_cast<int>(window_.step() & 1U);
    how_.contribute(in, window_.first_slot_of(filled).data.data(), bytes);
    show_and_wait();
    // What was shown is the other rank's to overwrite, so a scaled input is scaled again.
    if (how_.scales()) how_.contribute(in, out, bytes);
    const std::byte* own = how_.scales() ? out : in;
    const std::byte* other = window_.first_slot_of(1 - filled).data.data();
    how_.combine(state_.rank == 0 ? own : other, state_.rank == 0 ? other : own, out, bytes);
    how_.finish(out, bytes);
  }

  void add_up(std::size_t at, std::size_t bytes, std::byte* total) const {
    how_.combine(data_of(0) + at, data_of(1) + at, total, bytes);
    for (int rank = 2; rank < state_.size; ++rank) {
      how_.combine(total, data_of(rank) + at, total, bytes);
    }
    how_.finish(total, bytes);
  }

  /// Each rank adds up one slice and shows it, and all copy them all out.
  void add_up_in_slices(std::size_t bytes, std::byte* out) {
    const std::size_t round = cache_line * static_cast<std::size_t>(state_.size);
    const std::size_t slice = (bytes + round - 1) / round * cache_line;
    const auto start = [&](int rank) {
      return std::min(bytes, slice * static_cast<std::size_t>(rank));
    };
    const auto length = [&](int rank) { return start(rank + 1) - start(rank); };
    const int self = state_.rank;
    add_up(start(self), length(self), out + start(self));
    copy_bytes(out + start(self), next_slot(), length(self));
    show_and_wait();
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank != self) copy_bytes(data_of(rank), out + start(rank), length(rank));
    }
  }

  void show_and_wait() {
    slot& own = window_.slot_of(state_.rank);
    own.bytes = bytes_;
    own.type_and_op = type_and_op_;
    own.step.store(window_.step(), std::memory_order_release);
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank == state_.rank) continue;
      const slot& theirs = window_.slot_of(rank);
      wait_for(rank, theirs);
      if (theirs.bytes != bytes_ || theirs.type_and_op != type_and_op_) [[unlikely]] {
        disagree(rank, theirs);
      }
    }
  }

  static void relax() {
#if defined(__x86_64__) && !defined(__CUDACC__)
    __builtin_ia32_pause();
#endif
  }

  void wait_for(int rank, const slot& theirs) {
    static const auto cores = static_cast<int>(std::thread::hardware_concurrency());
    const auto has_shown = [&] {
      return theirs.step.load(std::memory_order_acquire) == window_.step();
    };
    // Spinning helps only if the other rank can be running now.
    const bool may_spin = state_.size <= cores;
    for (int spins = may_spin ? 256 : 0; spins > 0; --spins) {
      if (has_shown()) return;
      relax();
    }
    const std::chrono::microseconds busy_time(may_spin ? 50 : 0);
    const bool is_in_time = spin_until(state_.settings.timeout, busy_time, [&] {
      if (has_shown() || window_.is_deserted()) return true;
      make_progress(state_.handle);
      return false;
    });
    if (has_shown()) return;
    if (!is_in_time) state_.time_out(call_, concat(" waiting for rank ", rank));
    state_.break_down(call_,
                      concat("rank ", rank, " has not come, and some rank has failed or has ",
                             "closed the communicator"),
                      0);
  }

  static std::string summary(std::uint64_t bytes, std::uint64_t type_and_op) {
    return concat(bytes, " bytes of ", name_of(static_cast<scalar>(type_and_op >> 8U)), " with ",
                  name_of(static_cast<op_code>(type_and_op & 255U)));
  }

  // Every rank sees some slot that differs from its own, so all of them throw.
  [[noreturn, gnu::cold]] void disagree(int rank, const slot& theirs) {
    state_.mark_failed(state_.message(
        call_, concat("this rank reduces ", summary(bytes_, type_and_op_), ", but rank ", rank,
                      " reduces ", summary(theirs.bytes, theirs.type_and_op))));
    throw mismatch_error(state_.failure);
  }

  host_state& state_;
  shared_window& window_;
  const call& call_;
  reducer how_;
  std::uint64_t bytes_;
  std::uint64_t type_and_op_;
};

}  // namespace spancl::inline v1::detail::host
