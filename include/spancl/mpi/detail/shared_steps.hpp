#pragma once

#include <spancl/mpi/detail/state.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// True, on all ranks or none, if `c` can go through the window. The first call that could use the
/// window makes it, so that other communicators do not pay for it.
inline bool shares_memory(host_state& state, const call& c) {
  if (has_deadline(c)) return false;
  if (state.window.is_untried()) [[unlikely]]
    state.open_window(c);
  return state.window.is_open();
}

/// A hash of the blocks' sizes.
template <class Blocks>
std::uint64_t fingerprint(const Blocks& blocks, int ranks) {
  constexpr std::uint64_t prime = 0x100000001b3;
  std::uint64_t hash = 1;
  for (int rank = 0; rank < ranks; ++rank) {
    hash = (hash * prime) + (blocks[rank].count * blocks.element_size);
  }
  return hash;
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
  /// `blocks` is the `fingerprint` of the blocks that these steps move, or the size of the only
  /// one.
  shared_steps(host_state& state, const call& c, std::uint64_t blocks, std::uint64_t factor = 0)
      : state_(state),
        window_(state.window.get()),
        call_(c),
        what_(call_summary::of(c)),
        factor_(factor) {
    // Only these have a layout that the summary does not settle.
    if (is_any(c.kind, operation::all_gather_v, operation::reduce_scatter_v)) what_.shape = blocks;
  }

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
    own.what = what_;
    own.factor = factor_;
    own.step.store(window_.step(), std::memory_order_release);
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank == state_.rank) continue;
      const slot& theirs = window_.slot_of(rank);
      wait_for(rank, theirs);
      if (!agree(theirs.what, what_)) [[unlikely]]
        disagree();
    }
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
    // A rank that has seen a disagreement has left, and `rank` may be merely late.
    for (int other = 0; other < state_.size; ++other) {
      const slot& seen = window_.slot_of(other);
      if (has_reached(seen) && !agree(seen.what, what_)) disagree();
    }
    if (!is_in_time) state_.time_out(call_, concat(" waiting for rank ", rank));
    state_.fail_with(call_,
                     concat("rank ", rank, " has not come, and some rank has failed or has ",
                            "closed the communicator"),
                     0);
  }

  // Every rank sees some slot that differs from its own, so all of them throw.
  [[noreturn, gnu::cold]] void disagree() {
    std::vector<const call_summary*> seen(static_cast<std::size_t>(state_.size));
    for (std::size_t rank = 0; rank < seen.size(); ++rank) {
      const slot& theirs = window_.slot_of(static_cast<int>(rank));
      if (has_reached(theirs)) seen[rank] = &theirs.what;
    }
    state_.health.fail(state_.message(call_, compare_summaries(state_, seen)));
    throw mismatch_error(state_.health.cause());
  }

  host_state& state_;
  shared_window& window_;
  const call& call_;
  call_summary what_;
  std::uint64_t factor_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
