#pragma once

#include <spancl/mpi/detail/state.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <thread>

namespace SPANCL_NAMESPACE::detail::host {

/// True, on all ranks or none, if `c` can go through the window. The first call on the user's
/// buffers that could use the window makes it, so that other communicators do not pay for it.
inline bool shares_memory(host_state& state, const call& c) {
  if (state.window.is_untried() && !has_deadline(c)) [[unlikely]]
    state.open_window(c);
  return state.window.is_open();
}

constexpr std::size_t divide_up(std::size_t dividend, std::size_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

constexpr std::size_t whole_lines(std::size_t bytes) {
  return divide_up(bytes, cache_line) * cache_line;
}

/// A part of a buffer, in bytes.
struct chunk {
  std::size_t start;
  std::size_t bytes;
};

/// The `index`-th of `count` parts of about one length. The last ones may be empty.
constexpr chunk chunk_of(std::size_t bytes, std::size_t count, std::size_t index) {
  const std::size_t length = whole_lines(divide_up(bytes, count));
  const std::size_t start = std::min(bytes, index * length);
  return {start, std::min(length, bytes - start)};
}

/// The steps of one call through the window. In each, every rank fills a slot, publishes it, waits
/// for the others, and then reads theirs until it publishes again.
class shared_steps {
 public:
  shared_steps(host_state& state, const call& c, std::uint64_t factor = 0)
      : state_(state),
        window_(state.window.get()),
        call_(c),
        terms_{checksum_term(call_summary::of(c)),
               state.in_batch.is_member() ? 0 : state.history.of_collectives().calls.end().checksum,
               c.view},
        factor_(factor) {}

  /// The `slot::capacity` bytes that this rank may fill for the next step.
  [[nodiscard]] std::byte* next_slot() const { return data_of(state_.rank, window_.step() + 1); }

  /// Copies a chunk to the start of the next slot. With two ranks, only as much of that slot as the
  /// other's chunk takes, `their_bytes`, is in this core's cache. The rest is in the other core's,
  /// and taking it from there costs more than going through memory.
  void fill(const std::byte* from, std::size_t bytes, std::size_t their_bytes) const {
    constexpr std::size_t shortest_rest = 16384;
    const bool streams = state_.size == 2 && bytes >= their_bytes + shortest_rest;
    const std::size_t cached = streams ? whole_lines(their_bytes) : bytes;
    copy_bytes(from, next_slot(), cached);
    if (streams) stream_bytes(from + cached, next_slot() + cached, bytes - cached);
  }

  /// What another rank published in the last step.
  [[nodiscard]] const std::byte* data_of(int rank) const { return data_of(rank, window_.step()); }
  [[nodiscard]] std::uint64_t factor_of(int rank) const { return window_.slot_of(rank).factor; }

  void publish_and_wait() {
    window_.advance();
    slot& own = window_.slot_of(state_.rank);
    own.terms = terms_;
    own.factor = factor_;
    own.step.store(window_.step(), std::memory_order_release);
    step_terms fullest = terms_;
    bool all_agree = true;
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank == state_.rank) continue;
      const slot& theirs = window_.slot_of(rank);
      wait_for(rank, theirs);
      all_agree = fullest.take_in(theirs.terms) && all_agree;
    }
    // Every rank has seen the same slots, so all of them throw.
    if (!all_agree) [[unlikely]]
      state_.audit.explain_step(call_);
  }

  /// One step that is a barrier, and compares all calls so far.
  void meet() {
    digest sum = state_.audit.own_digest();
    std::memcpy(next_slot(), &sum, sizeof sum);
    publish_and_wait();
    for (int rank = 0; rank < state_.size; ++rank) {
      digest theirs;
      if (rank != state_.rank) std::memcpy(&theirs, data_of(rank), sizeof theirs);
      sum += theirs;
    }
    state_.audit.judge(call_, sum);
  }

 private:
  /// Two ranks trade buffers: each fills the one that it has just read. That one is in its cache
  /// and has no other reader, which halves the traffic between the cores. So neither of the two
  /// may read back what it has published.
  [[nodiscard]] std::byte* data_of(int rank, std::uint64_t step) const {
    if (state_.size != 2) return window_.slot_of(rank, step).data.data();
    return window_.slot_of(rank ^ static_cast<int>(step & 1U), 0).data.data();
  }

  static void relax() {
#if defined(__x86_64__) && !defined(__CUDACC__)
    __builtin_ia32_pause();
#endif
  }

  [[nodiscard]] bool has_reached(const slot& theirs) const {
    return theirs.step.load(std::memory_order_acquire) == window_.step();
  }

  void wait_for(int rank, const slot& theirs) {
    static const auto cores = static_cast<int>(std::thread::hardware_concurrency());

    // Spinning helps only if the other rank can be running now.
    const bool may_spin = state_.size <= cores;
    for (int spins = may_spin ? 256 : 0; spins > 0; --spins) {
      if (has_reached(theirs)) return;
      relax();
    }
    const std::chrono::microseconds busy_time(may_spin ? 50 : 0);
    const bool is_in_time = poll_until(
        state_.timeout(),
        [&] {
          if (has_reached(theirs) || window_.has_lost_a_rank() || state_.failed()) return true;
          make_progress(state_.handle);
          return false;
        },
        spinning_for(busy_time));
    if (has_reached(theirs)) return;
    if (!is_in_time) state_.time_out(call_, concat(" waiting for rank ", rank));
    // A rank that closes in good order waits there to compare its calls.
    if (!window_.is_abandoned() && !state_.failed()) state_.barrier(call_);
    state_.fail_with(call_,
                     concat("rank ", rank, " has not come, and some rank has failed or has ",
                            "closed the communicator"),
                     0);
  }

  host_state& state_;
  shared_window& window_;
  const call& call_;
  step_terms terms_;
  std::uint64_t factor_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
