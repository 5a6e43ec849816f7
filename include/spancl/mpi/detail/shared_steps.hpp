#pragma once

#include <spancl/mpi/detail/state.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

/// True, on all ranks or none, if `c` can go through the window. The first call that could use the
/// window makes it, so that other communicators do not pay for it.
inline bool shares_memory(host_state& state, const call& c) {
  if (has_deadline(c)) return false;
  if (const auto open = std::exchange(state.open_window, nullptr); open && state.size > 1) {
    state.wait_for_all(c);
    auto window = open(state.handle, state.rank, state.size);
    const std::lock_guard lock(state.mutex);
    state.window = std::move(window);
  }
  return state.window && state.window->is_open();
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

/// The steps of one call through the window. In each, every rank fills a slot, publishes it, waits
/// for the others, and then reads theirs.
class shared_steps {
 public:
  shared_steps(host_state& state, const call& c, step_terms terms)
      : state_(state), window_(*state.window), call_(c), terms_(terms) {}

  /// Starts a step, and gives the `slot::capacity` bytes that this rank may fill.
  std::byte* next_slot() {
    window_.advance();
    return data_of(state_.rank);
  }

  /// Two ranks trade buffers: each fills the one that it has just read. That one is in its cache
  /// and has no other reader, which halves the traffic between the cores. So neither of the two
  /// may read back what it has published.
  [[nodiscard]] std::byte* data_of(int rank) const {
    if (state_.size != 2) return window_.slot_of(rank).data.data();
    return window_.first_slot_of(rank ^ static_cast<int>(window_.step() & 1U)).data.data();
  }

  void publish_and_wait() {
    slot& own = window_.slot_of(state_.rank);
    own.terms = terms_;
    own.step.store(window_.step(), std::memory_order_release);
    for (int rank = 0; rank < state_.size; ++rank) {
      if (rank == state_.rank) continue;
      const slot& theirs = window_.slot_of(rank);
      wait_for(rank, theirs);
      if (theirs.terms != terms_) [[unlikely]] {
        disagree(rank, theirs.terms);
      }
    }
  }

  /// A whole step, whose answer is the same on all ranks.
  bool holds_on_any_rank(bool holds_here) {
    window_.advance();
    window_.slot_of(state_.rank).vote = holds_here;
    publish_and_wait();
    for (int rank = 0; rank < state_.size; ++rank) {
      if (window_.slot_of(rank).vote) return true;
    }
    return false;
  }

 private:
  static void relax() {
#if defined(__x86_64__) && !defined(__CUDACC__)
    __builtin_ia32_pause();
#endif
  }

  void wait_for(int rank, const slot& theirs) {
    static const auto cores = static_cast<int>(std::thread::hardware_concurrency());
    const auto has_published = [&] {
      return theirs.step.load(std::memory_order_acquire) == window_.step();
    };
    // Spinning helps only if the other rank can be running now.
    const bool may_spin = state_.size <= cores;
    for (int spins = may_spin ? 256 : 0; spins > 0; --spins) {
      if (has_published()) return;
      relax();
    }
    const std::chrono::microseconds busy_time(may_spin ? 50 : 0);
    const bool is_in_time = poll_until(
        state_.timeout(),
        [&] {
          if (has_published() || window_.has_lost_a_rank() || state_.failed()) return true;
          make_progress(state_.handle);
          return false;
        },
        spinning_for(busy_time));
    if (has_published()) return;
    if (!is_in_time) state_.time_out(call_, concat(" waiting for rank ", rank));
    state_.fail_with(call_,
                     concat("rank ", rank, " has not come, and some rank has failed or has ",
                            "closed the communicator"),
                     0);
  }

  static std::string summary(const step_terms& terms) {
    if (terms.op == op_code::none) return concat("gathers ", terms.bytes, " bytes");
    return concat(terms.blocks == 0 ? "reduces " : "reduces and scatters ", terms.bytes,
                  " bytes of ", name_of(terms.type), " with ", name_of(terms.op));
  }

  // Every rank sees some slot that differs from its own, so all of them throw.
  [[noreturn, gnu::cold]] void disagree(int rank, const step_terms& theirs) {
    const std::string own = summary(terms_);
    const std::string other = summary(theirs);
    state_.mark_failed(
        state_.message(call_, concat("this rank ", own, ", but rank ", rank, " ", other,
                                     own == other ? " in blocks of other sizes" : "")));
    throw mismatch_error(state_.failure);
  }

  host_state& state_;
  shared_window& window_;
  const call& call_;
  step_terms terms_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
