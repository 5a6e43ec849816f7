#pragma once

#include <spancl/mpi/detail/last_rounds.hpp>

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

/// Compares all the calls that a host communicator's ranks have made, wherever they wait for each
/// other anyway: in the blocking calls, and when they close it. It needs no store.
class call_audit {
 public:
  using milliseconds = std::chrono::milliseconds;

  explicit call_audit(communicator_state& state) : state_(state) {}
  call_audit(const call_audit&) = delete;
  call_audit& operator=(const call_audit&) = delete;
  ~call_audit() {
    if (state_.is_inherited()) leak(std::move(channel_));
    if (channel_) leave();
  }

  /// `announce` tells the ranks that wait elsewhere that this one has come to its last round.
  void open(MPI_Comm own, std::function<void()> announce) {
    channel_ = std::make_unique<digest_channel>(own, state_.settings.name);
    ticket_ = rounds_.enter([this, announce = std::move(announce)] {
      begin_last_round(true, false);
      announce();
      return take_round();
    });
  }

  [[nodiscard]] bool has_mpi_ended() const { return rounds_.has_mpi_ended(); }

  /// False for one rank, and once `MPI_Finalize` has begun.
  [[nodiscard]] bool has_channel() const { return channel_ != nullptr; }

  [[nodiscard]] digest own_digest() const { return digest::of(state_, views() != views_compared_); }

  /// True if a call since the last comparison had a view or a balance. Otherwise a digest would say
  /// no more than the checksum of the calls does.
  [[nodiscard]] bool has_news() const { return views() + balances() != news_compared_; }

  /// A barrier, after which all ranks throw if their calls have differed. False if it takes longer
  /// than `limit`, or if this rank `gives_up()`.
  bool meet(const call& c, milliseconds limit, const auto& gives_up) {
    const std::optional<digest> sum = add_up(own_digest(), limit, gives_up);
    if (!sum) return false;
    if (sum->departed != 0) state_.fail_with(c, "some rank has failed, or has given it up", 0);
    judge(c, *sum);
    return true;
  }

  /// Throws on all ranks, which have the same `sum`, if their calls have differed.
  void judge(const call& c, const digest& sum) {
    if (sum.may_differ()) [[unlikely]] {
      if (const std::string text = explain(sum); !text.empty()) throw_mismatch(c, text);
    }
    if (!sum.is_comparable()) return;
    views_compared_ = views();
    news_compared_ = views() + balances();
    calls_compared_ = state_.history.recorded();
  }

  /// Throws, for a rank that knows from `cause` that the calls have differed. The ranks that meet
  /// or close in the next few seconds throw too.
  [[noreturn, gnu::cold]] void accuse(const call& c, const std::string& cause) {
    digest own = own_digest();
    own.accusing = 1;
    const std::optional<digest> sum = add_up(
        own, std::min(state_.timeout(), digest_channel::patience), [&] { return state_.failed(); });
    throw_mismatch(c, sum && sum->differs() ? explain(*sum, cause) : cause);
  }

  /// The other ranks are not to wait for this one, nor this one for them.
  void depart() {
    if (is_open() && !has_posted_last_ && !is_finalized()) channel_->depart();
  }

  void begin_last_round(bool will_wait, bool can_throw) {
    if (state_.failed()) depart();
    if (!is_open() || std::exchange(has_posted_last_, true)) return;
    digest own = own_digest();
    own.add_transfers(state_);
    own.waiting = will_wait ? 1 : 0;
    own.throwing = can_throw ? 1 : 0;
    channel_->post(own);
    report_ = encode_report(state_, calls_kept(call_history::capacity));
  }

  /// Throws if the calls have differed. A round that takes longer than `limit` ends later.
  void end_last_round(const call& c, milliseconds limit, const auto& gives_up) {
    const std::optional<digest> sum =
        report_.empty() ? std::nullopt : channel_->await(limit, gives_up);
    if (!sum) return;
    const std::string report = std::exchange(report_, {});
    if (!last_rounds::needs_explaining(*sum)) return;
    const std::string text = channel_->explain(report, *sum);
    if (text.empty()) return;
    if (c.where.line() != 0) throw_mismatch(c, text);
    state_.health.fail(text);
    report_mismatch(text, *sum, state_.rank == 0);  // in a destructor
  }

  void leave() {
    depart();
    if (channel_) rounds_.leave(ticket_, take_round());
  }

 private:
  [[nodiscard]] bool is_open() const { return channel_ && channel_->is_open(); }
  [[nodiscard]] std::uint64_t views() const {
    return state_.history.of_collectives().views.count();
  }
  [[nodiscard]] std::uint64_t balances() const { return state_.history.balances().count(); }

  /// Every rank gets every other's.
  [[nodiscard]] std::size_t calls_kept(std::size_t wanted) const {
    return std::min(wanted, std::max<std::size_t>(32768 / state_.global_ranks.size(), 16));
  }

  std::optional<digest> add_up(const digest& own, milliseconds limit, const auto& gives_up) {
    if (!is_open()) return digest{.departed = 1};
    channel_->post(own);
    return channel_->await(limit, gives_up);
  }

  [[gnu::cold, gnu::noinline]] std::string explain(const digest& sum,
                                                   const std::string& cause = "") {
    if (!channel_) return "the ranks disagree about their calls";
    const std::size_t calls = calls_kept(state_.history.recorded() - calls_compared_ + 2);
    return channel_->explain(encode_report(state_, calls), sum, cause);
  }

  [[noreturn, gnu::cold]] void throw_mismatch(const call& c, const std::string& text) {
    state_.health.fail(state_.message(c, text));
    state_.stop();
    throw mismatch_error(state_.health.cause());
  }

  last_round take_round() {
    return {std::move(channel_), std::exchange(report_, {}), state_.usual_timeout(),
            state_.rank == 0};
  }

  communicator_state& state_;
  std::unique_ptr<digest_channel> channel_;
  last_rounds& rounds_ = last_rounds::of_process();  // of the shared object that made it
  last_rounds::ticket ticket_ = 0;
  std::string report_;  // for the last round, until this rank has had its sum
  std::uint64_t views_compared_ = 0;
  std::uint64_t news_compared_ = 0;
  std::uint64_t calls_compared_ = 0;
  bool has_posted_last_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail::host
