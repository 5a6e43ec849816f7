#pragma once

#include <spancl/core/detail/token.hpp>
#include <spancl/core/detail/view_shape.hpp>
#include <spancl/mpi/detail/copying.hpp>
#include <spancl/mpi/detail/runtime.hpp>
#include <spancl/mpi/detail/shared_file.hpp>

#include <mpi.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace SPANCL_NAMESPACE::detail::host {

/// What the ranks compare in every step.
struct step_terms {
  std::uint64_t steps = 0;    // a checksum of the calls of all steps so far
  std::uint64_t history = 0;  // of all calls so far; 0 in a batch, whose history is ahead
  view_shape view = view_shape::flat;

  /// Fills in what is missing here from `other`, and says whether the rest agrees.
  bool take_in(const step_terms& other) {
    if (history == 0) history = other.history;
    if (view == view_shape::flat) view = other.view;
    return steps == other.steps && (other.history == 0 || history == other.history) &&
           shapes_fit(view, other.view);
  }
};

/// What a rank publishes in one step. Brief data lies next to `step`, so that it arrives with it.
/// Longer data lies in one of two chunks.
struct alignas(128) slot {
  static constexpr std::size_t capacity = std::size_t{128} << 10U;
  // With the header it is an odd number of 128 bytes, so that the slots use all sets of a cache.
  static constexpr std::size_t brief_capacity = 2136;

  std::atomic<std::uint32_t> step{0};  // the last one that filled this slot
  std::uint16_t brief_bytes = 0;       // 0 if the data is in a chunk
  bool has_more = false;               // to send, in an exchange
  bool has_news = false;               // as `call_audit` says
  step_terms terms;
  std::uint64_t note = 0;  // this rank's factor in a scaled sum, or what an exchange compares
  std::array<std::byte, brief_capacity> brief;
};

static_assert(std::atomic<std::uint32_t>::is_always_lock_free);

/// A ring of slots and two chunks for each rank of a communicator, in shared memory. It is opened
/// when a call first could use it, and each rank lets go of it by itself.
class shared_window {
 public:
  static constexpr std::uint32_t slots = 64;
  static constexpr std::uint32_t chunks = 2;

  [[nodiscard]] bool is_untried() const { return is_untried_; }
  [[nodiscard]] bool is_open() const { return is_open_; }

  void do_without() { is_untried_ = false; }

  /// Collective. It stays shut on all ranks if they do not share a machine, or that has too little
  /// room.
  void open(MPI_Comm comm, int rank, int size) {
    is_untried_ = false;
    if (size > most_ranks || !is_one_machine(comm, size)) return;
    const auto ranks = static_cast<std::size_t>(size);
    std::string token = random_token();
    const bool is_maker = rank == 0 && shared_file::create(token, ranks * sizeof(segment), ranks);
    // If rank 0 has made no file, none finds it.
    const bool is_told =
        MPI_Bcast(token.data(), static_cast<int>(token.size()), MPI_CHAR, 0, comm) == MPI_SUCCESS;
    int is_ready = is_told && map(token, static_cast<std::size_t>(rank), ranks) ? 1 : 0;
    // Also keeps every rank from reading a segment before its owner has set it up.
    const int code = MPI_Allreduce(MPI_IN_PLACE, &is_ready, 1, MPI_INT, MPI_MIN, comm);
    if (is_maker) shared_file::remove(token);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    is_open_ = code == MPI_SUCCESS && is_ready != 0;
    if (!is_open_) file_.reset();
  }

  /// This rank's last step. Steps count from 1, and wrap.
  [[nodiscard]] std::uint32_t step() const { return step_; }

  /// Starts the next step. `all_wait` says that every rank will read every other's slot.
  ///
  /// Two ranks trade slots and chunks: each fills one that it has read, if possible just before.
  /// That one is in its cache and has no other reader, which halves the traffic between the cores.
  /// So neither of the two may read back what it has published.
  void advance(bool all_wait) {
    ++step_;
    place_ = next_place_;
    // The ring still turns now and then, so that no slot keeps its step until the count wraps.
    next_place_ += is_pair_ && all_wait && step_ % 1024 != 0 ? slots : 1;
  }

  /// What `rank` fills in `step`, which is not before the last in which all waited.
  [[nodiscard]] slot& slot_of(int rank, std::uint32_t step) const {
    const std::uint32_t place = step == step_ ? place_ : next_place_ + (step - step_ - 1);
    const auto lap = static_cast<int>(place / slots % 2);
    return segments_[is_pair_ ? rank ^ lap : rank].ring[place % slots];
  }

  [[nodiscard]] std::byte* chunk_for(int rank, std::uint32_t step) const {
    const std::uint32_t turn = step % chunks;
    return is_pair_ ? segments_[rank ^ static_cast<int>(turn)].data[0].data()
                    : segments_[rank].data[turn].data();
  }

  /// True, on all ranks or none, if they are more than the cores.
  [[nodiscard]] bool is_crowded() const { return segments_->is_crowded; }

  /// True once it is in vain to wait for a step that `rank` has not published.
  [[nodiscard]] bool has_lost(int rank) const {
    return is_abandoned() || has_mismatch() || segments_[rank].is_closing;
  }

  [[nodiscard]] bool is_abandoned() const { return is_open_ && segments_->is_abandoned; }
  [[nodiscard]] bool has_mismatch() const { return is_open_ && segments_->has_mismatch; }

  /// Tells the others that this rank will publish no more steps.
  void announce_close() noexcept {
    if (is_open_) own_->is_closing = true;
  }

  /// Tells the ranks that have run ahead that the calls have differed.
  void announce_mismatch() noexcept { segments_->has_mismatch = true; }

  /// Tells the others not to wait for this rank at all. Any thread may call it.
  void abandon() noexcept {
    if (is_open_) segments_->is_abandoned = true;
  }

  // For `shared_steps`, from one call to the next.
  std::uint32_t slowest_step = 0;    // one that all ranks are known to have published
  std::uint64_t steps_checksum = 0;  // for `step_terms`

 private:
  // A slot must have room for a few cache lines for each rank.
  static constexpr int most_ranks = slot::capacity / cache_line / 2;

  struct alignas(4096) segment {
    std::atomic<bool> is_closing{false};
    std::atomic<bool> is_abandoned{false};  // of these three, only rank 0's are used
    std::atomic<bool> has_mismatch{false};
    bool is_crowded = false;
    std::array<slot, slots> ring;
    std::array<std::array<std::byte, slot::capacity>, chunks> data;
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

  bool map(std::string_view token, std::size_t rank, std::size_t ranks) {
    if (!file_.emplace().map(token, sizeof(segment), rank, ranks)) return false;
    segments_ = static_cast<segment*>(file_->data());
    is_pair_ = ranks == 2;
    own_ = new (segments_ + rank) segment;
    own_->is_crowded = ranks > std::thread::hardware_concurrency();
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return true;
  }

  bool is_untried_ = true;
  std::atomic<bool> is_open_ = false;
  std::optional<shared_file> file_;
  segment* segments_ = nullptr;
  segment* own_ = nullptr;
  std::uint32_t step_ = 0;
  std::uint32_t place_ = 0;  // in the ring, of that step
  std::uint32_t next_place_ = 1;
  bool is_pair_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail::host
