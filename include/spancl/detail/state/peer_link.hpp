#pragma once

// What a communicator can learn about its other ranks. These are interfaces, so that the
// collectives compile none of what is behind them.

#include <spancl/core/detail/blocks.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/compare/verdict.hpp>
#include <spancl/detail/state/history.hpp>
#include <spancl/detail/trace/link.hpp>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

constexpr bool is_store_full(int code) { return code == ENOSPC || code == EDQUOT; }

/// What it means that a request to the store has failed with `code`.
inline const char* describe_store_failure(int code) {
  return is_store_full(code) ? "the store is full" : "the store is gone";
}

class communicator_state;

/// Compares a communicator's calls with those of its other ranks, in checked mode.
class call_checker {
 public:
  virtual ~call_checker() = default;

  /// Adds a call, not yet in the history, to the next comparison.
  virtual void note_call(const call& c, const operand& in, const operand& out) = 0;
  /// Adds a collective that this rank refuses to the next comparison.
  virtual void note_refusal(const call& c, std::string_view cause) = 0;
  /// Hands in what was noted, if anything, without waiting.
  virtual void post() = 0;
  /// Waits for the other ranks to hand in theirs.
  virtual verdict await() = 0;
  /// What was noted will not be launched. If it holds a refusal, the other ranks still hear of it.
  virtual void drop() = 0;
};

/// A communicator's place under the watchdog.
class watch_link {
 public:
  virtual ~watch_link() = default;

  /// The last two also fail the communicator on its other ranks.
  enum class reason : std::uint8_t { none, error, timeout, mismatch, stop };

  /// Why this rank is giving up, as far as the ranks' histories show. It takes bounded time, and
  /// ends the process if the options say so.
  virtual std::string explain(reason why) = 0;
  /// Tells of a call that waits in checked mode, and so is not in the history yet, or that it has
  /// been turned down.
  virtual void note_comparing(const std::optional<past_call>& next) = 0;
  /// Tells of global ranks that the program has given up.
  virtual void note_loss(const std::vector<int>& lost) = 0;
  /// Watches another communicator of the same job. `key` is equal on all its ranks.
  virtual void add(communicator_state& other, std::string key) = 0;
};

/// A communicator's way to the job's store.
class peer_link {
 public:
  virtual ~peer_link() = default;

  [[nodiscard]] virtual store& shared_store() const = 0;
  /// Names this communicator in the store; equal on all its ranks.
  [[nodiscard]] virtual const std::string& key() const = 0;
  /// Those of `ranks` whose processes have said that they are leaving the job.
  [[nodiscard]] virtual std::vector<int> departed(std::span<const int> ranks) const = 0;
  /// A way to ask, even after this link has gone, whether all processes have left the job.
  [[nodiscard]] virtual std::function<bool()> end_of_job() const = 0;
  /// Gives another communicator of the same job its links.
  virtual void link(communicator_state& other, std::string key) const = 0;
};

/// The links that a communicator has. Each is attached once, while the communicator is made.
class link_set {
 public:
  [[nodiscard]] watch_link* watch() const noexcept { return watch_.get(); }
  /// Null without a store.
  [[nodiscard]] peer_link* peers() const noexcept { return peers_.get(); }
  /// Null unless calls are compared.
  [[nodiscard]] call_checker* checker() const noexcept { return checker_.get(); }
  /// Null without `SPANCL_TRACE`. A thread that may outlive the communicator takes a share.
  [[nodiscard]] const std::shared_ptr<trace_link>& trace() const noexcept { return trace_; }

  void attach(std::unique_ptr<watch_link> link) { watch_ = std::move(link); }
  void attach(std::unique_ptr<peer_link> link) { peers_ = std::move(link); }
  void attach(std::unique_ptr<call_checker> link) { checker_ = std::move(link); }
  void attach_trace(std::shared_ptr<trace_link> link) { trace_ = std::move(link); }

  /// Every rank counts the same splits, so the count names a child.
  void count_split() noexcept { ++splits_; }
  [[nodiscard]] std::uint64_t splits() const noexcept { return splits_; }

  /// Ends the communicator's part in the job.
  void clear() noexcept {
    checker_.reset();
    peers_.reset();
    watch_.reset();
    trace_.reset();
  }

 private:
  std::unique_ptr<watch_link> watch_;
  std::unique_ptr<peer_link> peers_;
  std::unique_ptr<call_checker> checker_;
  std::shared_ptr<trace_link> trace_;
  std::uint64_t splits_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail
