#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/options.hpp>
#include <spancl/detail/state/history.hpp>
#include <spancl/detail/state/peer_link.hpp>
#include <spancl/detail/state/thread_context.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Who a communicator's ranks are.
struct membership {
  int rank = 0;
  std::vector<int> global_ranks;

  static membership whole_job(int rank, int size) {
    membership members{rank, std::vector<int>(static_cast<std::size_t>(size))};
    int next = 0;
    for (int& global : members.global_ranks) global = next++;
    return members;
  }
};

/// A range of addresses that one block of a call covers.
struct address_range {
  std::uintptr_t begin;
  std::uintptr_t end;
  int rank;
  bool is_output;
};

/// What every backend keeps for a communicator, and how it reports errors. It stays at one address
/// while its owner moves.
class communicator_state : public std::enable_shared_from_this<communicator_state> {
 public:
  communicator_state(membership members, options effective, const communicator_state* parent)
      : rank(members.rank),
        size(static_cast<int>(members.global_ranks.size())),
        context(parent != nullptr ? parent->context : std::make_shared<shared_context>()),
        global_ranks(std::move(members.global_ranks)),
        settings(std::move(effective)),
        overlap_scratch(2 * global_ranks.size()) {
    keep_this_code_loaded();
    for (auto& sizes : self_transfers) sizes.reserve(16);
  }

  communicator_state(const communicator_state&) = delete;
  communicator_state& operator=(const communicator_state&) = delete;
  virtual ~communicator_state() = default;

  // A batch enters every communicator that it meets, then either drops them all, or closes them all
  // and finishes them all.
  virtual void enter_batch() = 0;
  virtual void drop_batch() noexcept = 0;
  virtual void close_batch(open_batch& batch, const call& c) = 0;
  virtual void finish_batch(const open_batch& batch, const call& c) = 0;

  /// Ends work in flight, so that unwinding cannot hang on it.
  virtual void stop() noexcept = 0;

  /// Why this communicator cannot use the memory at `address`, or nothing. For checked mode.
  [[nodiscard]] virtual std::string address_fault(const void* address) const = 0;

  /// The `grouped` and `capture` calls that this thread is inside, or null.
  [[nodiscard]] open_batch* batch() const { return find_open(&thread_context::batch); }
  [[nodiscard]] open_capture* capture() const { return find_open(&thread_context::capture); }

  [[nodiscard]] bool failed() const noexcept { return has_failed_; }
  [[nodiscard]] deadline new_deadline() const { return deadline(settings.timeout); }

  /// `all_gather_v on "tp" rank 2 of 4 at moe.cu:88: <cause>`.
  [[nodiscard, gnu::cold, gnu::noinline]] std::string message(const call& c,
                                                              std::string_view cause) const {
    std::string where = c.where.line() != 0 ? concat(c.where) : "";
    // The fast path does not keep a call's place for errors, since the history has it.
    if (where.empty() && history.kept() != 0 && history.at(0).what.kind() == c.kind) {
      where = history.at(0).where;
    }
    return concat(name_of(c.kind), " on ", quote(settings.name), " rank ", rank, " of ", size,
                  where.empty() ? "" : " at ", where, ": ", cause);
  }

  /// Makes every later call throw. The first reason is the one that is kept.
  [[gnu::cold, gnu::noinline]] void mark_failed(const std::string& reason) {
    if (!failed()) failure = reason;
    has_failed_ = true;
    force_slow_path();
  }

  void force_slow_path() noexcept {
    is_always_slow_ = true;
    fast_file = nullptr;
  }

  /// Adds a call to the history, from the slow path.
  void record(const call& c) noexcept {
    history.record(c);
    fast_file = is_always_slow_ ? nullptr : c.where.file_name();
  }

  void require_usable(const call& c) const {
    if (failed()) throw backend_error(message(c, "the communicator failed earlier: " + failure));
  }

  /// Fails the communicator because a wait for `c` reached its deadline.
  [[noreturn]] void time_out(const call& c, std::string_view waiting_for = "") {
    throw timeout_error(
        fail_and_explain(c, concat("timed out after ", settings.timeout, waiting_for)));
  }

  /// Fails the communicator because of an error that another rank may have caused.
  [[noreturn]] void fail_with(const call& c, std::string_view cause, int code) {
    throw backend_error(fail_and_explain(c, cause), code);
  }

  /// Notes that every call so far has completed.
  void confirm() noexcept { confirmed = history.recorded(); }

  // The fast path reads these.
  const char* fast_file =
      nullptr;  // only calls from this file may take it; the history has its name
  const int rank;
  const int size;
  const std::shared_ptr<shared_context> context;
  call_history history;

  const std::vector<int> global_ranks;
  const options settings;
  std::string failure;  // written once; any thread may read it after `failed()`
  std::uint64_t confirmed = 0;
  std::uint64_t children = 0;
  std::vector<address_range> overlap_scratch;  // lets enqueueing forms sort without allocating

  // Whoever locks this keeps the communicator open. `shared_from_this` keeps only its memory.
  std::weak_ptr<communicator_state> owner;

  // The thread's open batch is a list through these, which also keeps its members open.
  std::shared_ptr<communicator_state> next_in_batch;
  bool is_in_batch = false;
  bool has_work_in_batch = false;
  std::array<std::vector<std::size_t>, 2> self_transfers;  // its sends, then its receives, in bytes

  std::unique_ptr<peer_link> peers;  // null without a store; last, because it reads the rest

 private:
  template <class Scope>
  Scope* find_open(Scope* (thread_context::*of)() const) const {
    Scope* const own = (this_thread.*of)();
    return own != nullptr || context->open_scopes == 0 ? own : (context->of_this_thread().*of)();
  }

  [[gnu::cold, gnu::noinline]] std::string fail_and_explain(const call& c, std::string_view cause) {
    std::string text = message(c, cause);
    if (const std::uint64_t pending = history.recorded() - confirmed; pending == 1) {
      text += concat("; pending: ", describe(history.at(0)));
    } else if (pending > 1) {
      const std::size_t oldest = (pending < history.kept() ? pending : history.kept()) - 1;
      text += concat("; pending: up to ", pending, " calls, among them ",
                     describe(history.at(oldest)), " and, last, ", describe(history.at(0)));
    } else if (history.recorded() != 0) {
      // A wait on one stream says nothing of calls on another.
      text += concat("; last made: ", describe(history.at(0)));
    }
    if (size > 1) {
      text += "; ";
      text += peers ? peers->diagnose() : "without a store, the other ranks cannot be asked";
    }
    mark_failed(text);
    stop();
    return text;
  }

  std::atomic<bool> has_failed_ = false;
  bool is_always_slow_ = settings.checked;
};

}  // namespace SPANCL_NAMESPACE::detail
