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

/// The ranks whose slots one rank reads in a step.
struct senders {
  int first;
  int end;

  static constexpr senders none() { return {0, 0}; }
  static constexpr senders only(int rank) { return {rank, rank + 1}; }
  static senders all(const host_state& state) { return {0, state.size}; }
};

/// The steps of one call through the window. In each, every rank fills a slot, publishes it, waits
/// for its senders, and then reads theirs until it publishes again. So a rank that only sends runs
/// ahead, for as long as it has free slots.
///
/// A rank compares its calls with those of its senders before it reads their data. If they differ,
/// the other ranks learn of it in their next call or wait, or when they close.
class shared_steps {
 public:
  shared_steps(host_state& state, const call& c, std::uint64_t note = 0)
      : state_(state),
        window_(state.window),
        call_(c),
        term_(checksum_term(call_summary::of(c))),
        history_(state.in_batch.is_member() ? 0
                                            : state.history.of_collectives().calls.end().checksum),
        note_(note) {
    if (window_.has_mismatch()) [[unlikely]]
      accuse("another rank");
  }

  /// Where this rank may put so many `bytes` for the next step.
  [[nodiscard]] std::byte* next_slot(std::size_t bytes = slot::capacity) {
    const bool is_brief = bytes <= slot::brief_capacity;
    brief_bytes_ = static_cast<std::uint16_t>(is_brief ? bytes : 0);
    wait_for_room(is_brief ? shared_window::slots : shared_window::chunks);
    return is_brief ? window_.slot_of(state_.rank, window_.step() + 1).brief.data()
                    : window_.chunk_for(state_.rank, window_.step() + 1);
  }

  void fill(const std::byte* from, std::size_t bytes) { copy_bytes(from, next_slot(bytes), bytes); }

  /// What one of the senders published in the last step.
  [[nodiscard]] const slot& slot_of(int rank) const {
    return window_.slot_of(rank, window_.step());
  }
  [[nodiscard]] const std::byte* data_of(int rank) const {
    const slot& theirs = slot_of(rank);
    return theirs.brief_bytes != 0 ? theirs.brief.data() : window_.chunk_for(rank, window_.step());
  }

  void publish_and_wait() { publish_and_wait(senders::all(state_)); }

  void publish_and_wait(senders from, bool has_more = false) {
    const bool all_wait = !has_root(call_.kind);  // otherwise a sender may run ahead
    if (all_wait) from = senders::all(state_);
    wait_for_room(shared_window::slots);
    window_.steps_checksum = mix(window_.steps_checksum) + term_;
    step_terms terms{window_.steps_checksum, history_, call_.view};
    const bool has_news = state_.audit.has_news();
    window_.advance(all_wait);
    slot& own = window_.slot_of(state_.rank, window_.step());
    own.brief_bytes = brief_bytes_;
    own.has_more = has_more;
    own.has_news = has_news;
    own.terms = terms;
    own.note = note_;
    own.step.store(window_.step(), std::memory_order_release);
    // The next call is likely to be alike, and would stall until its slot had come to this core.
    if (!all_wait)
      claim_lines(&window_.slot_of(state_.rank, window_.step() + 1),
                  sizeof(slot) - slot::brief_capacity + brief_bytes_);
    for (int rank = from.first; rank < from.end; ++rank) {
      if (rank == state_.rank) continue;
      wait_for(rank, window_.step());
      if (!terms.take_in(slot_of(rank).terms)) [[unlikely]]
        disagree();
    }
    if (from.end - from.first == state_.size) window_.slowest_step = window_.step();
  }

  /// Throws, for a call that differs from a sender's. It first waits until every rank has come to
  /// this step, so that the message can give all their calls.
  [[noreturn, gnu::cold, gnu::noinline]] void disagree() {
    wait_for_all(window_.step());
    window_.announce_mismatch();
    accuse("this rank");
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

  [[noreturn, gnu::cold, gnu::noinline]] void accuse(const char* finder) {
    state_.accuse(call_, concat("the ranks disagree about their calls, as ", finder,
                                " has found in shared memory, and not all have come to say "
                                "which; checked mode would name the call"));
  }

  /// The next step reuses the room of the one `depth` steps earlier, which a rank has finished
  /// reading once it has published the step after that. Waiting for half of the room, and not for
  /// one slot, keeps this rank from reading the lines that the others are writing in every step.
  void wait_for_room(std::uint32_t depth) {
    const std::uint32_t next = window_.step() + 1;
    if (next - window_.slowest_step >= depth) wait_for_all(next - (depth / 2));
  }

  void wait_for_all(std::uint32_t step) {
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank != state_.rank) wait_for(rank, step);
    }
    window_.slowest_step = step;
  }

  [[nodiscard]] bool has_reached(int rank, std::uint32_t step) const {
    const std::uint32_t theirs = window_.slot_of(rank, step).step.load(std::memory_order_acquire);
    return static_cast<std::int32_t>(theirs - step) >= 0;
  }

  void wait_for(int rank, std::uint32_t step) {
    // Spinning helps only if the other rank can be running now. Otherwise a bare yield costs half
    // as much as one between calls of MPI, which may yield too.
    const bool may_spin = !window_.is_crowded();
    for (int spins = may_spin ? 256 : 8; spins > 0; --spins) {
      if (has_reached(rank, step)) return;
      may_spin ? relax() : std::this_thread::yield();
    }
    wait_long_for(rank, step, std::chrono::microseconds(may_spin ? 50 : 0));
  }

  [[gnu::noinline]] void wait_long_for(int rank, std::uint32_t step,
                                       std::chrono::microseconds busy_time) {
    const bool is_in_time = poll_until(
        state_.timeout(),
        [&] {
          if (has_reached(rank, step) || window_.has_lost(rank) || state_.failed()) return true;
          state_.check_transfers();
          make_progress(state_.handle);
          return false;
        },
        spinning_for(busy_time));
    if (has_reached(rank, step)) return;
    if (!is_in_time) state_.time_out(call_, concat(" waiting for rank ", rank));
    if (window_.has_mismatch()) accuse("another rank");
    // A rank that closes in good order waits there to compare its calls.
    window_.announce_close();
    if (!window_.is_abandoned() && !state_.failed()) state_.barrier(call_);
    state_.fail_with(call_,
                     concat("rank ", rank, " has not come, and some rank has failed or has ",
                            "closed the communicator"),
                     0);
  }

  host_state& state_;
  shared_window& window_;
  const call& call_;
  std::uint64_t term_;
  std::uint64_t history_;
  std::uint64_t note_;
  std::uint16_t brief_bytes_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
