#pragma once

// A communicator's last calls are compared although no rank waits for another to destroy it. The
// round that it leaves is ended by a later one's destructor, or at the latest by `MPI_Finalize`.

#include <spancl/core/detail/at_exit.hpp>
#include <spancl/core/detail/output.hpp>
#include <spancl/mpi/detail/digest_channel.hpp>

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

/// A channel on which this rank has posted for the last time.
struct last_round {
  std::unique_ptr<digest_channel> channel;
  std::string report = {};  // empty if this rank has departed, or has had the round's sum
  std::chrono::milliseconds timeout = digest_channel::patience;
  bool is_first_rank = false;
};

/// For a mismatch that this rank cannot throw. It is printed once if no rank can.
inline void report_mismatch(const std::string& text, const digest& sum, bool is_first_rank) {
  if (is_first_rank || sum.throwing != 0) print_report(text);
  fail_at_exit();
}

/// The last rounds of this process, in the order in which their communicators were made.
class last_rounds {
 public:
  using ticket = std::uint64_t;

  static last_rounds& of_process() {
    static auto* const only = new last_rounds;  // a static communicator may need it at exit
    return *only;
  }

  /// Answers with one load, since asking MPI would cost a short collective a percent or two.
  [[nodiscard]] bool has_mpi_ended() const { return has_finished_ && is_finalized(); }

  /// `begin` starts the last round of a communicator that is still open at `MPI_Finalize`.
  ticket enter(std::function<last_round()> begin) {
    const std::lock_guard lock(mutex_);
    open_.emplace(++tickets_, std::move(begin));
    return tickets_;
  }

  /// Takes over the round of a communicator that is closing, and frees those that have ended well.
  void leave(ticket place, last_round round) {
    const std::lock_guard lock(mutex_);
    open_.erase(place);
    if (!round.channel) return;
    begun_.emplace(place, std::move(round));
    std::erase_if(begun_, [](auto& one) {
      auto& [channel, report, timeout, is_first_rank] = one.second;
      return channel->is_idle() && (report.empty() || !channel->await({})->differs());
    });
  }

  /// For `MPI_Finalize`. All are posted first, since other ranks may wait in another order.
  void finish() {
    has_finished_ = true;
    const std::lock_guard lock(mutex_);
    for (auto& [place, begin] : std::exchange(open_, {})) begun_.emplace(place, begin());
    const deadline limit(digest_channel::patience);
    for (auto& [place, round] : std::exchange(begun_, {})) end(round, limit);
  }

  /// What only may differ is not worth keeping a channel for, so all ranks must be waiting.
  static bool needs_explaining(const digest& sum) {
    return sum.differs() || (sum.may_differ() && sum.waiting == sum.calls.count);
  }

 private:
  /// `MPI_Finalize` begins by deleting the attributes of `MPI_COMM_SELF`.
  last_rounds() {
    const auto notice = [](MPI_Comm /*self*/, int key, void* rounds, void* /*extra*/) {
      static_cast<last_rounds*>(rounds)->finish();
      return MPI_Comm_free_keyval(&key);
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, notice, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
  }

  /// `limit` is for the rounds that only other ranks need.
  static void end(last_round& round, const deadline& limit) {
    const std::optional<digest> sum =
        round.channel->await(round.report.empty() ? limit.remaining() : round.timeout);
    if (sum && !round.report.empty() && needs_explaining(*sum)) {
      const std::string text = round.channel->explain(round.report, *sum);
      if (!text.empty()) report_mismatch(text, *sum, round.is_first_rank);
    }
    if (!round.channel->is_idle()) leak(std::move(round.channel));
  }

  std::atomic<bool> has_finished_ = false;
  std::mutex mutex_;
  ticket tickets_ = 0;
  std::map<ticket, std::function<last_round()>> open_;
  std::map<ticket, last_round> begun_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
