#pragma once

#include <spancl/core/detail/view_shape.hpp>
#include <spancl/mpi/detail/copying.hpp>
#include <spancl/mpi/detail/last_rounds.hpp>
#include <spancl/mpi/detail/runtime.hpp>

#include <mpi.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// What the ranks compare in every step.
struct step_terms {
  std::uint64_t call = 0;     // its `checksum_term`
  std::uint64_t history = 0;  // of all calls so far; 0 in a batch, whose history is ahead
  view_shape view = view_shape::flat;

  /// Fills in what is missing here from `other`, and says whether the rest agrees.
  bool take_in(const step_terms& other) {
    if (history == 0) history = other.history;
    if (view == view_shape::flat) view = other.view;
    return call == other.call && (other.history == 0 || history == other.history) &&
           shapes_fit(view, other.view);
  }
};

/// One chunk that a rank publishes to the others.
struct slot {
  static constexpr std::size_t capacity = std::size_t{64} << 10U;

  alignas(128) std::atomic<std::uint64_t> step{0};  // the last one that filled this slot
  step_terms terms;
  std::uint64_t factor = 0;  // this rank's, in a scaled sum
  alignas(128) std::array<std::byte, capacity> data;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

/// Two slots for each rank of a communicator, in an MPI shared-memory window.
///
/// Freeing a window blocks until every rank does, so the ranks first agree, in the window, that all
/// have come. Otherwise all of them leave it to `MPI_Finalize`. That deletes the attributes of
/// `MPI_COMM_SELF` newest first, which is one order on all ranks.
class shared_window {
 public:
  /// Collective. Gives null on all ranks if they do not share a machine, or MPI has no window.
  static std::shared_ptr<shared_window> open(MPI_Comm comm, int rank, int size,
                                             last_rounds::ticket round) {
    if (size > most_ranks || !is_one_machine(comm, size)) return nullptr;
    auto window = std::make_shared<shared_window>();
    int is_ready = window->allocate(comm, rank, size) ? 1 : 0;
    // Also keeps every rank from reading a segment before its owner has set it up.
    if (MPI_Allreduce(MPI_IN_PLACE, &is_ready, 1, MPI_INT, MPI_MIN, comm) != MPI_SUCCESS ||
        is_ready == 0) {
      return nullptr;
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, &release, &window->key_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, window->key_, window.get());
    window->round_ = round;
    window->self_ = window;
    return window;
  }

  [[nodiscard]] bool is_open() const { return handle_ != MPI_WIN_NULL; }

  /// Starts this rank's next step. A slot is free again two steps later: every rank has then
  /// published the step between, so it has finished reading.
  void advance() { ++step_; }
  [[nodiscard]] std::uint64_t step() const { return step_; }

  /// The slot that `rank` uses in `step`, or in the present one.
  [[nodiscard]] slot& slot_of(int rank, std::uint64_t step) const {
    return segments_[static_cast<std::size_t>(rank)]->slots[step & 1U];
  }
  [[nodiscard]] slot& slot_of(int rank) const { return slot_of(rank, step_); }

  /// True once some rank has closed its communicator or failed, and so will publish no more steps.
  [[nodiscard]] bool has_lost_a_rank() const {
    return departures().load() != 0 || segments_.front()->is_closing;
  }

  [[nodiscard]] bool is_abandoned() const { return departures().load() >= abandoned; }

  /// Tells the others that this rank will publish no more steps.
  void announce_close() noexcept {
    if (is_open()) segments_.front()->is_closing = true;
  }

  /// Leaves without waiting, and tells the others not to wait.
  void abandon() noexcept {
    if (is_open() && !has_left_.exchange(true)) departures() |= abandoned;
  }

  /// Frees the window once all ranks have come. Returns false if they have not in time.
  bool close(MPI_Comm comm, std::chrono::milliseconds timeout) noexcept {
    if (!is_open() || has_left_.exchange(true)) return true;
    const std::uint64_t all = segments_.size();
    std::uint64_t seen = ++departures();
    const bool is_decided = poll_until(
        timeout,
        [&] {
          make_progress(comm);
          seen = departures().load();
          return seen >= all;
        },
        spinning_for({}));
    while (seen < all && !departures().compare_exchange_weak(seen, seen | abandoned)) {
    }
    is_freed_early_ = seen == all;
    if (is_freed_early_) MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    return is_decided || seen >= all;
  }

 private:
  // A slot must have room for a few cache lines for each rank.
  static constexpr int most_ranks = slot::capacity / cache_line / 2;
  static constexpr std::uint64_t abandoned = std::uint64_t{1} << 32U;

  struct segment {
    std::atomic<std::uint64_t> departures{0};  // of these two, only rank 0's are used
    std::atomic<bool> is_closing{false};
    std::array<slot, 2> slots;
  };

  static bool is_one_machine(MPI_Comm comm, int size) {
    MPI_Comm machine = MPI_COMM_NULL;
    int local_size = 0;
    if (MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine) ==
        MPI_SUCCESS) {
      MPI_Comm_size(machine, &local_size);
      MPI_Comm_free(&machine);
    }
    return local_size == size;
  }

  bool allocate(MPI_Comm comm, int rank, int size) {
    // Segments on pages of their own can lie near their rank's core.
    MPI_Info hints = MPI_INFO_NULL;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "alloc_shared_noncontig", "true");
    void* base = nullptr;
    const int code = MPI_Win_allocate_shared(sizeof(segment) + alignof(segment), 1, hints, comm,
                                             static_cast<void*>(&base), &handle_);
    MPI_Info_free(&hints);
    if (code != MPI_SUCCESS) return false;
    MPI_Win_set_errhandler(handle_, MPI_ERRORS_RETURN);
    for (int owner = 0; owner < size; ++owner) {
      MPI_Aint bytes = 0;
      int unit = 0;
      if (MPI_Win_shared_query(handle_, owner, &bytes, &unit, static_cast<void*>(&base)) !=
          MPI_SUCCESS) {
        return false;
      }
      // Mappings start on a page, so every process rounds to the same place.
      auto room = static_cast<std::size_t>(bytes);
      if (std::align(alignof(segment), sizeof(segment), base, room) == nullptr) return false;
      segments_.push_back(owner == rank ? new (base) segment : static_cast<segment*>(base));
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return true;
  }

  static int release(MPI_Comm /*self*/, int key, void* attribute, void* /*extra*/) {
    const auto window = std::move(static_cast<shared_window*>(attribute)->self_);
    // Freeing waits for ranks that may be waiting for this one's last rounds.
    if (!window->is_freed_early_) last_rounds::of_process().finish(window->round_);
    if (!window->has_left_.exchange(true)) ++window->departures();
    MPI_Win_free(&window->handle_);
    window->handle_ = MPI_WIN_NULL;
    MPI_Comm_free_keyval(&key);
    return MPI_SUCCESS;
  }

  [[nodiscard]] std::atomic<std::uint64_t>& departures() const {
    return segments_.front()->departures;
  }

  MPI_Win handle_ = MPI_WIN_NULL;
  int key_ = MPI_KEYVAL_INVALID;
  std::vector<segment*> segments_;
  std::uint64_t step_ = 0;
  std::atomic<bool> has_left_ = false;
  last_rounds::ticket round_ = 0;
  bool is_freed_early_ = false;          // and not by MPI_Finalize
  std::shared_ptr<shared_window> self_;  // the attribute's share
};

/// A communicator's window, which is made when a call first could use it.
class lazy_window {
 public:
  [[nodiscard]] bool is_untried() const { return open_ != nullptr; }
  [[nodiscard]] bool is_open() const { return made_ && made_->is_open(); }
  [[nodiscard]] shared_window& get() const { return *made_; }

  [[nodiscard]] bool is_abandoned() const { return is_open() && made_->is_abandoned(); }

  void announce_close() const noexcept {
    if (made_) made_->announce_close();
  }

  void do_without() { open_ = nullptr; }

  /// Collective.
  void open(MPI_Comm comm, int rank, int size, last_rounds::ticket round) {
    auto made = std::exchange(open_, nullptr)(comm, rank, size, round);
    const std::lock_guard lock(mutex_);
    made_ = std::move(made);
  }

  /// Tells the ranks that wait there. Any thread may call it.
  void abandon() noexcept {
    const std::lock_guard lock(mutex_);
    if (made_ && !is_finalized()) made_->abandon();
  }

 private:
  // MPI calls back into the code that opens a window, so that must be the code that made the
  // communicator, which stays loaded.
  decltype(&shared_window::open) open_ = &shared_window::open;
  std::shared_ptr<shared_window> made_;  // a window that is open also owns itself
  std::mutex mutex_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
