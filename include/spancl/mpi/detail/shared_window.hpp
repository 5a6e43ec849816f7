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
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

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

/// One chunk that a rank publishes to the others. A brief one lies next to `step`, so that it
/// arrives with it.
struct slot {
  static constexpr std::size_t capacity = std::size_t{64} << 10U;
  static constexpr std::size_t brief_capacity = 88;

  alignas(128) std::atomic<std::uint32_t> step{0};  // the last one that filled this slot
  bool is_brief = false;
  bool has_more = false;  // to send, in an exchange
  bool has_news = false;  // as `call_audit` says
  step_terms terms;
  std::uint64_t note = 0;  // this rank's factor in a scaled sum, or its balance in an exchange
  std::array<std::byte, brief_capacity> brief;
  alignas(128) std::array<std::byte, capacity> data;
};

static_assert(std::atomic<std::uint32_t>::is_always_lock_free);

/// Two slots for each rank of a communicator, in shared memory. Each rank lets go of it by itself.
class shared_window {
 public:
  /// Collective. Gives null on all ranks if they do not share a machine, or it has too little room.
  static std::unique_ptr<shared_window> open(MPI_Comm comm, int rank, int size) {
    if (size > most_ranks || !is_one_machine(comm, size)) return nullptr;
    const auto ranks = static_cast<std::size_t>(size);
    std::string token = random_token();
    const bool is_maker = rank == 0 && shared_file::create(token, ranks * sizeof(segment), ranks);
    auto window = std::make_unique<shared_window>();
    // If rank 0 has made no file, none finds it.
    const bool is_told =
        MPI_Bcast(token.data(), static_cast<int>(token.size()), MPI_CHAR, 0, comm) == MPI_SUCCESS;
    int is_ready = is_told && window->map(token, static_cast<std::size_t>(rank), ranks) ? 1 : 0;
    // Also keeps every rank from reading a segment before its owner has set it up.
    const int code = MPI_Allreduce(MPI_IN_PLACE, &is_ready, 1, MPI_INT, MPI_MIN, comm);
    if (is_maker) shared_file::remove(token);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return code == MPI_SUCCESS && is_ready != 0 ? std::move(window) : nullptr;
  }

  /// Starts this rank's next step. A slot is free again two steps later: every rank has then
  /// published the step between, so it has finished reading.
  void advance() { ++step_; }
  [[nodiscard]] std::uint32_t step() const { return step_; }

  /// The slot that `rank` uses in `step`, or in the present one.
  ///
  /// Two ranks trade slots: each fills the one that it has just read. That one is in its cache
  /// and has no other reader, which halves the traffic between the cores. So neither of the two
  /// may read back what it has published.
  [[nodiscard]] slot& slot_of(int rank, std::uint32_t step) const {
    const std::uint32_t turn = step & 1U;
    return is_pair_ ? segments_[rank ^ static_cast<int>(turn)].slots[0]
                    : segments_[rank].slots[turn];
  }
  [[nodiscard]] slot& slot_of(int rank) const { return slot_of(rank, step_); }

  /// True, on all ranks or none, if they are more than the cores.
  [[nodiscard]] bool is_crowded() const { return segments_->is_crowded; }

  /// True once some rank has closed its communicator or failed, and so will publish no more steps.
  [[nodiscard]] bool has_lost_a_rank() const { return is_abandoned() || segments_->is_closing; }

  [[nodiscard]] bool is_abandoned() const { return segments_->is_abandoned; }

  /// Tells the others that this rank will publish no more steps.
  void announce_close() noexcept { segments_->is_closing = true; }

  /// Tells the others not to wait for this rank at all.
  void abandon() noexcept { segments_->is_abandoned = true; }

 private:
  // A slot must have room for a few cache lines for each rank.
  static constexpr int most_ranks = slot::capacity / cache_line / 2;

  struct alignas(4096) segment {
    std::atomic<bool> is_abandoned{false};  // of these three, only rank 0's are used
    std::atomic<bool> is_closing{false};
    bool is_crowded = false;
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

  bool map(std::string_view token, std::size_t rank, std::size_t ranks) {
    if (!file_.map(token, sizeof(segment), rank, ranks)) return false;
    segments_ = static_cast<segment*>(file_.data());
    is_pair_ = ranks == 2;
    (new (segments_ + rank) segment)->is_crowded = ranks > std::thread::hardware_concurrency();
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return true;
  }

  shared_file file_;
  segment* segments_ = nullptr;
  std::uint32_t step_ = 0;
  bool is_pair_ = false;
};

/// A communicator's window, which is made when a call first could use it.
class lazy_window {
 public:
  [[nodiscard]] bool is_untried() const { return is_untried_; }
  [[nodiscard]] bool is_open() const { return made_ != nullptr; }
  [[nodiscard]] shared_window& get() const { return *made_; }

  [[nodiscard]] bool is_abandoned() const { return made_ && made_->is_abandoned(); }

  void announce_close() const noexcept {
    if (made_) made_->announce_close();
  }

  void do_without() { is_untried_ = false; }

  /// Collective.
  void open(MPI_Comm comm, int rank, int size) {
    is_untried_ = false;
    auto made = shared_window::open(comm, rank, size);
    const std::lock_guard lock(mutex_);
    made_ = std::move(made);
  }

  /// Tells the ranks that wait there. Any thread may call it.
  void abandon() noexcept {
    const std::lock_guard lock(mutex_);
    if (made_) made_->abandon();
  }

 private:
  bool is_untried_ = true;
  std::unique_ptr<shared_window> made_;
  std::mutex mutex_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
