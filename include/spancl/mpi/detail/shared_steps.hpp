#pragma once

#include <spancl/mpi/detail/state.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <thread>

namespace SPANCL_NAMESPACE::detail::host {

/// True, on all ranks or none, if `c` can go through the window. The first call that could use the
/// window makes it, so that a communicator that is only split does not pay for it.
inline bool shares_memory(host_state& state, const call& c) {
  if (state.window.is_untried() && c.kind != operation::split) [[unlikely]]
    state.open_window(c);
  return state.window.is_open();
}

/// The same for a call with a root. In MPI's, a rank that only sends runs ahead, which is worth
/// more than the window where each wait means giving up the core.
inline bool shares_memory_with_root(host_state& state, const call& c) {
  return shares_memory(state, c) &&
         (!state.window.get().is_crowded() || has_deadline(c) || state.always_shares_memory);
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
  shared_steps(host_state& state, const call& c, std::uint64_t note = 0)
      : state_(state),
        window_(state.window.get()),
        call_(c),
        terms_{checksum_term(call_summary::of(c)),
               state.in_batch.is_member() ? 0 : state.history.of_collectives().calls.end().checksum,
               c.view},
        note_(note) {}

  /// Where this rank may put so many `bytes` for the next step.
  [[nodiscard]] std::byte* next_slot(std::size_t bytes = slot::capacity) {
    slot& next = window_.slot_of(state_.rank, window_.step() + 1);
    is_brief_ = bytes <= slot::brief_capacity;
    return is_brief_ ? next.brief.data() : next.data.data();
  }

  void fill(const std::byte* from, std::size_t bytes) { copy_bytes(from, next_slot(bytes), bytes); }

  /// What another rank published in the last step.
  [[nodiscard]] const slot& slot_of(int rank) const { return window_.slot_of(rank); }
  [[nodiscard]] const std::byte* data_of(int rank) const {
    const slot& theirs = slot_of(rank);
    return theirs.is_brief ? theirs.brief.data() : theirs.data.data();
  }

  void publish_and_wait(bool has_more = false) {
    const bool has_news = state_.audit.has_news();
    window_.advance();
    slot& own = window_.slot_of(state_.rank);
    own.is_brief = is_brief_;
    own.has_more = has_more;
    own.has_news = has_news;
    own.terms = terms_;
    own.note = note_;
    own.step.store(window_.step(), std::memory_order_release);
    step_terms fullest = terms_;
    bool all_agree = true;
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank == state_.rank) continue;
      const slot& theirs = slot_of(rank);
      wait_for(rank, theirs);
      all_agree = fullest.take_in(theirs.terms) && all_agree;
    }
    // Every rank has seen the same slots, so all of them throw.
    if (!all_agree) [[unlikely]]
      state_.audit.explain_step(call_);
  }

  /// True if another rank raised `flag` in the last step.
  [[nodiscard]] bool any_other(bool slot::* flag) const {
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank != state_.rank && slot_of(rank).*flag) return true;
    }
    return false;
  }

  /// Ends a blocking form that began after step `before`, so that the ranks have met and all their
  /// calls so far have been compared. Its own step has usually done both.
  void conclude(std::uint32_t before) {
    if (window_.step() == before) publish_and_wait();
    if (!state_.audit.has_news() && !any_other(&slot::has_news)) return;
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
  static void relax() {
#if defined(__x86_64__) && !defined(__CUDACC__)
    __builtin_ia32_pause();
#endif
  }

  [[nodiscard]] bool has_reached(const slot& theirs) const {
    return theirs.step.load(std::memory_order_acquire) == window_.step();
  }

  void wait_for(int rank, const slot& theirs) {
    // Spinning helps only if the other rank can be running now. Otherwise a bare yield costs half
    // as much as one between calls of MPI, which may yield too.
    const bool may_spin = !window_.is_crowded();
    for (int spins = may_spin ? 256 : 8; spins > 0; --spins) {
      if (has_reached(theirs)) return;
      may_spin ? relax() : std::this_thread::yield();
    }
    const std::chrono::microseconds busy_time(may_spin ? 50 : 0);
    const bool is_in_time = poll_until(
        state_.timeout(),
        [&] {
          if (has_reached(theirs) || window_.has_lost_a_rank() || state_.failed()) return true;
          state_.check_transfers();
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
  std::uint64_t note_;
  bool is_brief_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail::host
