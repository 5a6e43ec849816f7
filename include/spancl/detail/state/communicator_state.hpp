#pragma once

#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/options.hpp>
#include <spancl/detail/state/batch_entry.hpp>
#include <spancl/detail/state/health.hpp>
#include <spancl/detail/state/history.hpp>
#include <spancl/detail/state/list_space.hpp>
#include <spancl/detail/state/peer_link.hpp>
#include <spancl/detail/state/progress.hpp>
#include <spancl/detail/state/scopes.hpp>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// In bytes, for fused calls and those in rank order. They decide what goes on the wire, so they
/// are the backend's and never a setting. These are the GPU's, where one more collective costs
/// about as much as copying a few megabytes in and out.
struct packing_limits {
  std::size_t largest_copied = std::size_t{4} << 20U;
  std::size_t wave = std::size_t{32} << 20U;
  std::size_t largest_gathered = std::size_t{256} << 10U;  // from all ranks, by an all-reduce
};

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

/// Copies bytes of a backend's memory to the host.
using memory_reader = std::function<void(const std::byte* from, std::byte* to, std::size_t bytes)>;

/// What every backend keeps for a communicator, and how it reports errors. It stays at one address
/// while its owner moves. Its fields are constants, or parts that guard their own data.
class communicator_state : public std::enable_shared_from_this<communicator_state> {
  options settings_;

 public:
  communicator_state(membership members, options effective, const communicator_state* parent)
      : settings_(std::move(effective)),
        rank(members.rank),
        size(static_cast<int>(members.global_ranks.size())),
        global_ranks(std::move(members.global_ranks)),
        scopes(parent != nullptr ? parent->scopes : std::make_shared<scope_finder>()),
        lists(global_ranks.size()),
        history(size) {
    keep_this_code_loaded();
    if (settings.checked || settings.observer != nullptr) health.force_slow_path();
  }

  communicator_state(const communicator_state&) = delete;
  communicator_state& operator=(const communicator_state&) = delete;
  virtual ~communicator_state() = default;

  // For each of its launches, a batch enters all its communicators. It then drops them all, or
  // closes them all and finishes them all.
  virtual void enter_batch() {}
  virtual void drop_batch() noexcept {}
  /// True if it is known to launch in a way that rules out a non-blocking member of the same batch.
  [[nodiscard]] virtual bool is_known_to_block() const { return false; }
  /// True if the backend goes on launching in the background.
  virtual bool close_batch(const call& /*c*/) { return false; }
  virtual void finish_batch(const call& /*c*/, bool /*is_in_background*/) {}

  /// Throws if something other than a batch holds back the exchange that `c` has just made.
  virtual void require_launched(const call& /*c*/) {}

  /// Ends work in flight, so that unwinding cannot hang on it.
  virtual void stop() noexcept {}
  /// Why work may still be in flight after `stop`, or nothing.
  [[nodiscard]] virtual std::string stop_failure() const { return ""; }
  /// Why this communicator cannot use the memory at `address`, or nothing. For checked mode.
  [[nodiscard]] virtual std::string address_fault(const void* /*address*/) const { return ""; }
  /// Reads memory as `c`, which is being admitted, would find it. Empty if `c` does not run now.
  [[nodiscard]] virtual memory_reader reader_for(const call& /*c*/) {
    return [](const std::byte* from, std::byte* to, std::size_t bytes) {
      std::memcpy(to, from, bytes);
    };
  }
  /// False if a transfer with `peer` is sure to wait for that rank anyway.
  [[nodiscard]] virtual bool may_be_connected(int /*peer*/, bool /*is_send*/) const { return true; }

  /// Whether the loaded library has what `supports` calls `name`, which is no collective.
  [[nodiscard]] virtual bool has_feature(std::string_view name) const {
    return name == "shrink" || name == "float8";
  }

  /// Whoever holds this keeps the communicator open. `shared_from_this` keeps only its memory.
  [[nodiscard]] virtual std::shared_ptr<communicator_state> keep_open() {
    return shared_from_this();
  }

  [[nodiscard]] named_group group() const { return {quote(settings.name), global_ranks}; }
  [[nodiscard]] open_batch* batch() const { return scopes->find().batch; }
  [[nodiscard]] bool failed() const noexcept { return health.has_failed(); }

  /// `settings.timeout`, for any thread: the owner may be changing it.
  [[nodiscard]] std::chrono::milliseconds usual_timeout() const {
    std::chrono::milliseconds value{};
    __atomic_load(&settings_.timeout, &value, __ATOMIC_RELAXED);  // libc++ 18 has no atomic_ref
    return value;
  }

  /// The limit on the wait that is under way.
  [[nodiscard]] std::chrono::milliseconds timeout() const {
    const std::chrono::milliseconds own = progress.own_limit();
    return own.count() != 0 ? own : usual_timeout();
  }

  void set_timeout(std::chrono::milliseconds value) {
    __atomic_store(&settings_.timeout, &value, __ATOMIC_RELAXED);
    if (links.peers()) links.peers()->shared_store().allow_pauses(value);
  }

  [[nodiscard]] deadline new_deadline() const { return deadline(timeout()); }

  /// For a wait that an interruption ends, after `grace`. A look may be a request to the store, so
  /// a large group looks less often.
  [[nodiscard]] deadline interruptible_deadline(std::chrono::milliseconds grace = {}) const {
    const std::chrono::milliseconds interval(std::min(100 + size, 2000));
    return deadline(timeout(), {&health.alarm(), interval, grace});
  }

  /// For a wait that may be part of a shrink, which recovers from an interruption.
  [[nodiscard]] deadline deadline_for(const call& c, std::chrono::milliseconds grace = {}) const {
    return c.kind == operation::shrink ? new_deadline() : interruptible_deadline(grace);
  }

  /// True in a forked child, which has a copy of this but must leave it to its parent.
  [[nodiscard]] bool is_inherited() const { return ::getpid() != process_; }

  /// Notes that every call so far has completed, apart from the last `pending`.
  void confirm(std::uint64_t pending = 0) noexcept {
    progress.confirm(history.recorded() - pending);
  }

  /// Throws if it has failed or is suspended. After an interruption, it first stops the work.
  [[SPANCL_DETAIL_INLINE]] void require_usable(const call& c) {
    if (!health.is_usable()) [[unlikely]]
      refuse_unusable(c.copy());
  }

  /// Fails the communicator and throws if another thread is inside a call on it.
  void take_turn(const call& c) {
    if (progress.take_turn()) return;
    const std::string cause = message(
        c,
        "another thread is inside a call on this communicator; give each thread a communicator "
        "of its own, since even with a mutex the ranks would not agree on the order of calls");
    health.fail(cause);
    throw argument_error(cause);
  }

  // The next are virtual only so that a file which makes no communicator does not compile them.

  /// `all_gather_v on "tp" rank 2 of 4 at moe.cu:88: <cause>`.
  [[nodiscard, gnu::cold]] virtual std::string message(const call& c,
                                                       std::string_view cause) const {
    std::string where = c.where.line() != 0 ? concat(c.where) : "";
    std::string label = history.text_of(c.label);
    // The fast path does not keep a call's place for errors, since the history has it.
    for (const past_call& last : history.last(1)) {
      if (!where.empty() || last.what.kind != c.kind) continue;
      where = last.where;
      label = last.label;
    }
    return concat(name_of(c.kind), describe_label(label), " on ", quote(settings.name), " rank ",
                  rank, " of ", size, where.empty() ? "" : " at ", where, ": ", cause);
  }

  /// Fails the communicator because a wait for `c` reached its deadline, or was interrupted.
  [[noreturn, gnu::cold]] void time_out(const call& c, std::string_view waiting_for = "") {
    if (health.is_interrupted()) refuse_unusable(c);
    const std::string cause = concat("timed out after ", timeout(), waiting_for, pending_calls());
    throw timeout_error(fail_and_explain(message(c, cause), watch_link::reason::timeout));
  }

  /// Fails the communicator because of an error that another rank may have caused.
  [[noreturn, gnu::cold]] void fail_with(const call& c, std::string_view cause, int code) {
    if (health.is_interrupted()) refuse_unusable(c);
    const std::string text = message(c, concat(cause, pending_calls()));
    throw backend_error(fail_and_explain(text, watch_link::reason::error), code);
  }

  /// Fails the communicator, and returns `text` with what the other ranks were doing. If that shows
  /// that their calls differ, it throws it as a `mismatch_error`.
  [[gnu::cold]] virtual std::string fail_and_explain(std::string text, watch_link::reason why) {
    if (why == watch_link::reason::mismatch) health.fail(text);  // the others learn it from there
    if (const std::string found = links.watch() ? links.watch()->explain(why) : "";
        why != watch_link::reason::mismatch && !found.empty()) {
      text += "\n" + found;
    }
    const bool is_mismatch = health.take_interruption() == interruption::mismatch;
    health.fail(text);
    if (!in_batch.is_open()) stop();
    const std::string unstopped = stop_failure();
    if (!unstopped.empty()) text += "\n" + unstopped;
    if (is_mismatch && why != watch_link::reason::mismatch) throw mismatch_error(text);
    return text;
  }

  /// What `close` is to throw, if no call has yet thrown for a mismatch. A destructor, whose call
  /// has no line, gets nothing.
  [[nodiscard]] std::string take_mismatch(const call& c) {
    if (c.where.line() == 0 || !failed() || health.pending_interruption() != interruption::mismatch)
      return "";
    health.take_interruption();
    return message(c, health.cause());
  }

  const int rank;
  const int size;
  const std::vector<int> global_ranks;
  const options& settings = settings_;
  const std::shared_ptr<scope_finder> scopes;

  health_record health;
  progress_record progress;
  batch_entry in_batch;
  list_space lists;
  packing_limits packing;
  call_history history;
  link_set links;  // last, because they read the rest

 private:
  [[noreturn, gnu::cold, gnu::noinline]] void refuse_unusable(const call& c) {
    if (!failed()) {
      throw argument_error(message(c, "the communicator is suspended; call resume first"));
    }
    const interruption how = health.take_interruption();
    if (how != interruption::none && !in_batch.is_member()) stop();
    if (how == interruption::mismatch) throw mismatch_error(message(c, health.cause()));
    if (how == interruption::desertion)
      throw timeout_error(
          message(c, concat("it would wait in vain", pending_calls(), "\n", health.cause())));
    throw backend_error(message(c, "the communicator failed earlier: " + health.cause()));
  }

  [[nodiscard, gnu::cold]] virtual std::string pending_calls() const {
    const std::uint64_t pending = history.recorded() - progress.confirmed();
    const std::vector<past_call> calls = history.last(std::max<std::size_t>(pending, 1));
    if (calls.empty()) return "";
    // A wait on one stream says nothing of calls on another.
    if (pending <= 1)
      return concat(pending == 0 ? "; last made: " : "; pending: ", describe(calls[0]));
    return concat("; pending: up to ", pending, " calls, among them ", describe(calls.back()),
                  " and, last, ", describe(calls[0]));
  }

  pid_t process_ = ::getpid();
};

/// Keeps other threads out of a communicator for a scope.
class turn_scope {
 public:
  turn_scope(communicator_state& state, const call& c) : progress_(state.progress) {
    state.take_turn(c);
  }
  turn_scope(const turn_scope&) = delete;
  turn_scope& operator=(const turn_scope&) = delete;
  ~turn_scope() { progress_.end_turn(); }

 private:
  progress_record& progress_;
};

/// Gives the waits of a scope a limit of their own, in place of the timeout.
class limit_scope {
 public:
  limit_scope(communicator_state& state, const call& c, std::chrono::milliseconds limit)
      : progress_(state.progress) {
    if (limit.count() <= 0) {
      throw argument_error(state.message(c, concat("the limit", must_be_positive(limit))));
    }
    progress_.limit_waits(limit);
  }
  limit_scope(const limit_scope&) = delete;
  limit_scope& operator=(const limit_scope&) = delete;
  ~limit_scope() { progress_.limit_waits({}); }

 private:
  progress_record& progress_;
};

}  // namespace SPANCL_NAMESPACE::detail
