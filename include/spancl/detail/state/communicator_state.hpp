#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/options.hpp>
#include <spancl/detail/state/history.hpp>
#include <spancl/detail/state/peer_link.hpp>
#include <spancl/detail/state/thread_context.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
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

/// Where a communicator's thread is.
enum class activity : std::uint8_t {
  none,
  launching,  // inside NCCL or MPI, with no deadline
  waiting,    // in a wait of the library's, which has one
};

/// What every backend keeps for a communicator, and how it reports errors. It stays at one address
/// while its owner moves.
class communicator_state : public std::enable_shared_from_this<communicator_state> {
 public:
  communicator_state(membership members, options effective, const communicator_state* parent)
      : rank(members.rank),
        size(static_cast<int>(members.global_ranks.size())),
        context(parent != nullptr ? parent->context : std::make_shared<shared_context>()),
        history(size),
        global_ranks(std::move(members.global_ranks)),
        settings(std::move(effective)),
        overlap_scratch(2 * global_ranks.size()) {
    keep_this_code_loaded();
    for (auto& sizes : self_transfers) sizes.reserve(16);
  }

  communicator_state(const communicator_state&) = delete;
  communicator_state& operator=(const communicator_state&) = delete;
  virtual ~communicator_state() { force_slow_path(); }

  // A batch enters every communicator that it meets, then either drops them all, or closes them all
  // and finishes them all.
  virtual void enter_batch() = 0;
  virtual void drop_batch() noexcept = 0;
  virtual void close_batch(open_batch& batch, const call& c) = 0;
  virtual void finish_batch(const open_batch& batch, const call& c) = 0;

  /// Ends work in flight, so that unwinding cannot hang on it.
  virtual void stop() noexcept = 0;

  /// Why work may still be in flight after `stop`, or nothing.
  [[nodiscard]] virtual std::string stop_failure() const { return ""; }

  /// Why this communicator cannot use the memory at `address`, or nothing. For checked mode.
  [[nodiscard]] virtual std::string address_fault(const void* address) const = 0;

  /// False if a transfer with `peer` is sure to wait for that rank anyway.
  [[nodiscard]] virtual bool may_be_connected(int /*peer*/, bool /*is_send*/) const { return true; }

  /// The `grouped` and `capture` calls that this thread is inside, or null.
  [[nodiscard]] open_batch* batch() const { return find_open(&thread_context::batch); }
  [[nodiscard]] open_capture* capture() const {
    return is_on_gpu ? find_open(&thread_context::capture) : nullptr;
  }

  [[nodiscard]] bool failed() const noexcept { return has_failed_; }

  /// The limit on the wait that is under way.
  [[nodiscard]] std::chrono::milliseconds timeout() const {
    const std::chrono::milliseconds own = own_limit.load(std::memory_order_relaxed);
    return own.count() != 0 ? own : settings.timeout;
  }

  [[nodiscard]] deadline new_deadline() const { return deadline(timeout()); }

  /// True in a forked child, which has a copy of this but must leave it to its parent.
  [[nodiscard]] bool is_inherited() const { return ::getpid() != process_; }

  /// `all_gather_v on "tp" rank 2 of 4 at moe.cu:88: <cause>`.
  [[nodiscard, gnu::cold, gnu::noinline]] std::string message(const call& c,
                                                              std::string_view cause) const {
    std::string where = c.where.line() != 0 ? concat(c.where) : "";
    // The fast path does not keep a call's place for errors, since the history has it.
    for (const past_call& last : history.last(1)) {
      if (where.empty() && last.what.kind() == c.kind) where = last.where;
    }
    return concat(name_of(c.kind), " on ", quote(settings.name), " rank ", rank, " of ", size,
                  where.empty() ? "" : " at ", where, ": ", cause);
  }

  /// Makes every later call throw. The first reason is the one that is kept.
  [[gnu::cold, gnu::noinline]] void mark_failed(const std::string& reason) {
    keep_failure(reason);
    force_slow_path();
  }

  /// The same, from any thread. The communicator's own thread stops the work and throws, as soon as
  /// it is in a wait of the library's or makes a call.
  void interrupt(const std::string& reason, bool is_mismatch = false) {
    const std::lock_guard lock(mutex);
    if (failed()) return;
    interruption_ = is_mismatch ? interruption::mismatch : interruption::abort;
    ++context->open_scopes;  // `fast_file` is not this thread's to write
    keep_failure(reason);
  }

  [[nodiscard]] bool is_interrupted() const noexcept { return interruption_ != interruption::none; }

  void force_slow_path() noexcept {
    is_always_slow_ = true;
    fast_file = nullptr;
    const std::lock_guard lock(mutex);
    if (interruption_.exchange(interruption::none) != interruption::none) --context->open_scopes;
  }

  /// Adds a call to the history, from the slow path.
  void record(const call& c) noexcept {
    history.record(c, capture() != nullptr);
    fast_file = is_always_slow_ ? nullptr : c.where.file_name();
  }

  void require_usable(const call& c) {
    if (is_suspended && !failed()) {
      throw argument_error(message(c, "the communicator is suspended; call resume first"));
    }
    if (!failed()) return;
    const bool is_mismatch = interruption_ == interruption::mismatch;
    if (is_interrupted() && !is_in_batch) stop();
    force_slow_path();
    if (is_mismatch) throw mismatch_error(message(c, failure));
    throw backend_error(message(c, "the communicator failed earlier: " + failure));
  }

  /// Fails the communicator because a wait for `c` reached its deadline, or was interrupted.
  [[noreturn]] void time_out(const call& c, std::string_view waiting_for = "") {
    if (is_interrupted()) require_usable(c);
    const std::string cause = concat("timed out after ", timeout(), waiting_for, pending_calls());
    throw timeout_error(fail_and_explain(message(c, cause), watch_link::reason::timeout));
  }

  /// Fails the communicator because of an error that another rank may have caused.
  [[noreturn]] void fail_with(const call& c, std::string_view cause, int code) {
    if (is_interrupted()) require_usable(c);
    const std::string text = message(c, concat(cause, pending_calls()));
    throw backend_error(fail_and_explain(text, watch_link::reason::error), code);
  }

  /// Fails the communicator, and returns `text` with what the other ranks were doing.
  [[gnu::cold, gnu::noinline]] std::string fail_and_explain(std::string text,
                                                            watch_link::reason why) {
    if (why == watch_link::reason::mismatch) mark_failed(text);  // the others learn it from there
    if (const std::string found = watch ? watch->explain(why) : "";
        why != watch_link::reason::mismatch && !found.empty()) {
      text += "\n" + found;
    }
    mark_failed(text);
    if (!is_batch_open) stop();
    const std::lock_guard lock(mutex);
    const std::string unstopped = stop_failure();
    return unstopped.empty() ? text : concat(text, "\n", unstopped);
  }

  /// Notes that every call so far has completed.
  void confirm() noexcept { confirmed.store(history.recorded(), std::memory_order_relaxed); }

  /// Ends its part in the job.
  void unlink() noexcept {
    checker.reset();
    peers.reset();
    watch.reset();
  }

  // The fast path uses these.
  // Only calls from this file may take it, since the history has that file's name at hand.
  const char* fast_file = nullptr;
  std::atomic<activity> doing = activity::none;
  const int rank;
  const int size;
  const std::shared_ptr<shared_context> context;
  call_history history;

  const std::vector<int> global_ranks;
  const options settings;
  std::string failure;        // written once; any thread may read it after `failed()`
  bool is_on_gpu = false;     // else its calls run at once, even during a capture
  bool is_suspended = false;  // whoever sets it also clears `fast_file`
  std::uint64_t children = 0;
  std::vector<address_range> overlap_scratch;  // lets enqueueing forms sort without allocating

  // Whoever locks this keeps the communicator open. `shared_from_this` keeps only its memory.
  std::weak_ptr<communicator_state> owner;

  // The thread's open batch is a list through these, which also keeps its members open.
  std::shared_ptr<communicator_state> next_in_batch;
  bool is_in_batch = false;
  std::atomic<bool> has_work_in_batch = false;
  std::array<std::vector<std::size_t>, 2> self_transfers;  // its sends, then its receives, in bytes
  std::size_t later_batches = 0;  // that its transfers need after the open one
  double batch_share = 0;         // how full the last of those is

  // The watchdog reads these too.
  std::atomic<std::uint64_t> confirmed = 0;       // how many calls are known to have finished
  std::atomic<std::uint64_t> unfinished = 0;      // the oldest that is known not to have, from 1
  std::atomic<bool> has_several_streams = false;  // a wait then says nothing of the other streams
  std::atomic<bool> is_batch_open = false;        // its calls there are recorded but not launched
  std::atomic<std::chrono::milliseconds> own_limit{};  // of the present wait, if it has one

  std::recursive_mutex mutex;  // between `abort` on another thread, and failing or stopping here

  // Last, because they read the rest.
  std::unique_ptr<watch_link> watch;
  std::unique_ptr<peer_link> peers;       // null without a store
  std::unique_ptr<call_checker> checker;  // null unless calls are compared

 private:
  enum class interruption : std::uint8_t { none, abort, mismatch };

  template <class Scope>
  Scope* find_open(Scope* (thread_context::*of)() const) const {
    Scope* const own = (this_thread.*of)();
    return own != nullptr || context->open_scopes == 0 ? own : (context->of_this_thread().*of)();
  }

  void keep_failure(const std::string& reason) {
    const std::lock_guard lock(mutex);
    if (!failed()) failure = reason;
    has_failed_ = true;
  }

  [[nodiscard]] std::string pending_calls() const {
    const std::uint64_t pending = history.recorded() - confirmed;
    const std::vector<past_call> calls = history.last(std::max<std::size_t>(pending, 1));
    if (calls.empty()) return "";
    // A wait on one stream says nothing of calls on another.
    if (pending <= 1)
      return concat(pending == 0 ? "; last made: " : "; pending: ", describe(calls[0]));
    return concat("; pending: up to ", pending, " calls, among them ", describe(calls.back()),
                  " and, last, ", describe(calls[0]));
  }

  std::atomic<bool> has_failed_ = false;
  std::atomic<interruption> interruption_ = interruption::none;
  bool is_always_slow_ = settings.checked || settings.observer != nullptr;
  pid_t process_ = ::getpid();
};

/// For what must never be destroyed, such as a forked child's copy of its parent's objects.
template <class Owner>
void leak(Owner owner) {
  struct node {
    Owner kept;
    node* next;
  };
  static std::atomic<node*> last = nullptr;  // so that a leak checker finds them all
  auto* const added = new node{std::move(owner), nullptr};
  added->next = last.exchange(added);
}

/// Says for a scope what the communicator's thread is doing.
class activity_scope {
 public:
  activity_scope(communicator_state& state, activity now)
      : state_(state), before_(state.doing.exchange(now)) {}
  activity_scope(const activity_scope&) = delete;
  activity_scope& operator=(const activity_scope&) = delete;
  ~activity_scope() { state_.doing = before_; }

 private:
  communicator_state& state_;
  activity before_;
};

/// Gives the waits of a scope a limit of their own, in place of the timeout.
class limit_scope {
 public:
  limit_scope(communicator_state& state, const call& c, std::chrono::milliseconds limit)
      : state_(state) {
    if (limit.count() <= 0) {
      throw argument_error(
          state.message(c, concat("the limit is ", limit, ", but must be positive")));
    }
    state.own_limit = limit;
  }

  limit_scope(const limit_scope&) = delete;
  limit_scope& operator=(const limit_scope&) = delete;
  ~limit_scope() { state_.own_limit = std::chrono::milliseconds(0); }

 private:
  communicator_state& state_;
};

}  // namespace SPANCL_NAMESPACE::detail
