#pragma once

#include <spancl/detail/batch/dependences.hpp>
#include <spancl/detail/batch/step_queue.hpp>
#include <spancl/detail/state/checked_mode.hpp>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The calls of a thread's outermost `grouped`, on any communicators of any backend. Unless it is
/// launched, it is dropped.
class open_batch {
 public:
  explicit open_batch(const open_scopes& around = this_thread) : around_(around) {
    set_scope(&open_scopes::batch, this);
  }
  open_batch(const open_batch&) = delete;
  open_batch& operator=(const open_batch&) = delete;

  ~open_batch() {
    leave();
    while (unclosed_ != nullptr) next_unclosed().drop_batch();
    while (first_) {
      batch_entry& entry = first_->in_batch;
      entry.is_member_ = false;
      entry.buffers.clear();
      entry.is_open_.store(false, relaxed);
      first_->progress.begin(activity::none);
      if (!is_launched_) fail_dropped(*first_);
      entry.has_work_.store(false, relaxed);
      auto next = std::move(entry.next_);
      first_->progress.end_turn();
      first_ = std::move(next);
    }
  }

  void add(communicator_state& state) {
    state.take_turn({.kind = operation::grouped});
    state.in_batch.is_member() ? state.progress.end_turn() : admit(state);
  }

  /// Adds the communicator that `grouped` was given, whose calls may then take the fast path.
  void add(communicator_state& state, const open_scopes& open) {
    add(state);
    if (open.capture == nullptr && open.fork == nullptr && are_launches_blocking_ != false)
      state.in_batch.buffers.open_to_fast_path(true);
  }

  /// Notes a call that the body has made.
  void add(communicator_state& state, const call& c, const operand& in, const operand& out,
           const open_scopes& open) {
    batch_entry& entry = state.in_batch;
    // `run_slowly` has the turn.
    if (!entry.is_member()) add(state);
    entry.has_work_.store(true, relaxed);
    if (is_point_to_point(c.kind) && c.peer == state.rank) {
      (c.kind == operation::send ? entry.sends_to_itself_ : entry.receives_from_itself_)
          .push_back(entry.buffers.uses().size());
    }
    for_each_use(c, in, out, state.rank, state.size,
                 [&](const buffer_use& use) { entry.buffers.add(use); });
    entry.buffers.open_to_fast_path(open.capture == nullptr && open.fork == nullptr);
  }

  /// The first call so far that writes to `range`, or with `or_reads` reads it.
  [[nodiscard]] memory_user user_of(byte_range range, bool or_reads,
                                    const buffer_use* apart_from = nullptr) {
    return find_user(all_uses{this}, range, or_reads, apart_from);
  }

  /// Keeps memory whose owner has gone until the calls that may use it have been launched.
  void keep(std::shared_ptr<const void> memory) { kept_.push_back(std::move(memory)); }

  /// False if the batch already holds work that is launched the other way.
  [[nodiscard]] bool takes_launches(bool are_blocking) {
    if (!are_launches_blocking_ && !are_blocking) {
      // The fast path, which only blocking communicators take, does not ask.
      for_each([&](auto& state) {
        if (state.in_batch.has_work() && state.is_known_to_block()) are_launches_blocking_ = true;
        state.in_batch.buffers.open_to_fast_path(false);
      });
    }
    if (!are_launches_blocking_) are_launches_blocking_ = are_blocking;
    return are_launches_blocking_ == are_blocking;
  }

  /// For checked mode, which tells the other ranks.
  void note_refusal(communicator_state& state, const call& c, const std::string& cause) {
    add(state);
    if (!is_point_to_point(c.kind)) {
      state.links.checker()->note_refusal(c, cause);
    } else if (refused_on_ == nullptr) {
      refused_on_ = &state;
      refused_transfer_ = state.message(c, cause);
    }
  }

  void launch(const call& c) {
    leave();
    require_launchable(c);
    try {
      // All post before any waits, because one thread may drive several ranks of a communicator.
      for_each([&](auto& state) {
        if (state.links.checker()) post_summaries(state, c);
      });
      for_each([&](auto& state) {
        if (state.links.checker()) await_agreement(state, c);
      });
      run_steps(c);
    } catch (const timeout_error& failure) {
      fail_all(failure);
      throw;
    } catch (const backend_error& failure) {
      fail_all(failure);
      throw;
    }
    is_launched_ = true;
  }

  step_queue steps;

 private:
  friend class batch_share;

  static constexpr auto relaxed = std::memory_order_relaxed;

  struct all_uses {
    open_batch* batch;

    template <class Action>
    void operator()(Action action) const {
      batch->for_each([&](communicator_state& state) {
        for (const buffer_use& use : state.in_batch.buffers.uses()) action(use, state);
      });
    }
  };

  [[gnu::noinline]] void admit(communicator_state& state) {
    try {
      state.enter_batch();
    } catch (...) {
      state.progress.end_turn();
      throw;
    }
    batch_entry& entry = state.in_batch;
    entry.is_member_ = true;
    entry.is_open_.store(true, relaxed);
    entry.sends_to_itself_.clear();
    entry.receives_from_itself_.clear();
    entry.next_ = std::exchange(first_, state.keep_open());
    unclosed_ = &state;
    state.scopes->enter(&open_scopes::batch, this);
  }

  void leave() noexcept {
    if (std::exchange(has_left_, true)) return;
    leave_thread_();
    for_each([](auto& state) { state.scopes->leave(&open_scopes::batch); });
  }

  void require_launchable(const call& c) {
    if (is_invalid_) {
      throw backend_error(first_->message(
          c,
          "nothing was launched, because a grouped() that shares this group was left by an "
          "exception or without launch()"));
    }
    if ((around_.capture != nullptr || around_.fork != nullptr) && !is_in_its_scopes()) {
      throw argument_error(first_->message(
          c,
          "nothing was launched, because the capture or overlap in which the group was opened "
          "has ended"));
    }
    std::size_t uses = 0;
    for_each([&](auto& state) {
      if (state.in_batch.has_work()) state.require_usable(c);
      if (!state.in_batch.sends_to_itself_.empty() ||
          !state.in_batch.receives_from_itself_.empty()) {
        match_own_transfers(state, c);
      }
      uses += state.in_batch.buffers.uses().size();
      if (state.settings.checked) check_buffers(state);
    });
    std::vector<byte_range>& room = first_->in_batch.written_;
    if (room.size() < 2 * uses) room.resize(2 * uses);
    if (const auto address = find_contested_address(all_uses{this}, room)) {
      refuse_dependence({*address, *address + 1});
    }
  }

  [[nodiscard]] bool is_in_its_scopes() const {
    const open_scopes now = (home_ ? home_ : first_)->scopes->find();
    return now.capture == around_.capture && now.fork == around_.fork;
  }

  /// They match in order, and NCCL would copy what is sent however small the buffer that gets it.
  static void match_own_transfers(communicator_state& state, const call& c) {
    const auto& sends = state.in_batch.sends_to_itself_;
    const auto& receives = state.in_batch.receives_from_itself_;
    for (std::size_t pair = 0; pair < std::min(sends.size(), receives.size()); ++pair) {
      const byte_range sent = state.in_batch.buffers.uses()[sends[pair]].in;
      byte_range& received = state.in_batch.buffers.uses()[receives[pair]].out;
      if (sent.size() != received.size()) {
        throw argument_error(
            state.message(c, concat("this rank sends itself ", sent.size(), " bytes, but receives ",
                                    received.size(), " from itself")));
      }
      if (sent.begin == received.begin) received = {};  // nothing is written
    }
    if (sends.size() == receives.size()) return;
    throw argument_error(state.message(
        c, concat("this rank's sends to itself (", sends.size(), ") and its receives from itself (",
                  receives.size(), ") do not pair up")));
  }

  [[gnu::cold, gnu::noinline]] void check_buffers(communicator_state& state) {
    for (const buffer_use& use : state.in_batch.buffers.uses()) {
      for (const bool writes : {false, true}) {
        const byte_range side = writes ? use.out : use.in;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        if (side.empty() || state.address_fault(reinterpret_cast<void*>(side.begin)).empty())
          continue;
        refuse({&state, &use, writes},
               " was freed before grouped() ended, which is when the call is launched");
      }
    }
    for (const auto& check : std::exchange(state.in_batch.last_checks, {})) check();
  }

  [[noreturn, gnu::cold, gnu::noinline]] void refuse_dependence(byte_range contested) {
    const memory_user first = user_of(contested, true);
    // NOLINTBEGIN(clang-analyzer-core.CallAndMessage): a contested range has two users
    refuse(user_of(contested, first.writes, first.use),
           concat(" overlaps ", first.use->describe(first.writes),
                  " in the same group, whose calls run at once"));
    // NOLINTEND(clang-analyzer-core.CallAndMessage)
  }

  [[noreturn]] void refuse(const memory_user& user, const std::string& fault) {
    const call made{.kind = user.use->kind, .where = user.use->where};
    const std::string cause = concat("its ", user.use->role(user.writes), fault);
    if (is_compared(*user.state, made)) note_refusal(*user.state, made, cause);
    throw argument_error(user.state->message(made, cause));
  }

  /// The first launch has been open since the body began, and holds the body's own calls.
  void run_steps(const call& c) {
    has_begun_ = true;
    for (step_time now;; now = steps.next(), reopen()) {
      steps.run_through({now.round, now.launch, step_kind::enqueued});
      for_each([](auto& state) {
        state.in_batch.is_open_.store(false, relaxed);
        if (state.in_batch.has_work()) state.progress.begin(activity::launching);
      });
      bool is_in_background = false;
      while (unclosed_ != nullptr) is_in_background |= next_unclosed().close_batch(c);
      steps.run_through({now.round, now.launch, step_kind::blocking});
      for_each([&](auto& state) { state.finish_batch(c, is_in_background); });
      if (!steps.empty() && steps.next().kind == step_kind::local) steps.run_through(steps.next());
      if (steps.empty()) return;
    }
  }

  void reopen() {
    for_each([](auto& state) {
      state.enter_batch();
      state.in_batch.is_open_.store(true, relaxed);
    });
    unclosed_ = first_.get();
  }

  void fail_all(const error& failure) {
    for_each([&](auto& state) {
      if (state.in_batch.has_work()) state.health.fail(failure.what());
    });
  }

  [[gnu::cold, gnu::noinline]] void fail_dropped(communicator_state& state) const noexcept {
    try {
      if (state.links.checker()) state.links.checker()->drop();
      // The other end may have been launched, and would pair with this rank's next transfer.
      if (&state == refused_on_) {
        state.fail_and_explain("a group was dropped because of " + refused_transfer_,
                               watch_link::reason::mismatch);
      }
    } catch (...) {  // the exception that dropped the batch is the cause
    }
    // Other ranks may have launched their half of what was dropped.
    if (!state.in_batch.has_work()) return;
    // It could not be stopped while the batch was open.
    if (state.failed() || has_begun_) state.stop();
    state.health.fail(std::uncaught_exceptions() != 0
                          ? "a group that held its work was dropped because of an exception"
                          : "a group that held its work was dropped without launch()");
  }

  communicator_state& next_unclosed() noexcept {
    return *std::exchange(unclosed_, unclosed_->in_batch.next_.get());
  }

  template <class Action>
  void for_each(Action action) {
    for (auto* state = first_.get(); state != nullptr; state = state->in_batch.next_.get()) {
      action(*state);
    }
  }

  const open_scopes around_;
  const std::thread::id opener_ = std::this_thread::get_id();
  // Another shared object, with a `this_thread` of its own, may end the batch.
  void (*leave_thread_)() = [] { set_scope(&open_scopes::batch, nullptr); };
  int shares_ = 1;
  std::shared_ptr<communicator_state> home_;  // whose room it is in, if any
  std::shared_ptr<communicator_state> first_;
  communicator_state* unclosed_ =
      nullptr;  // it and those after it are inside their backend's group
  std::vector<std::shared_ptr<const void>> kept_;
  std::optional<bool> are_launches_blocking_;
  const communicator_state* refused_on_ = nullptr;
  std::string refused_transfer_;
  std::atomic<bool> is_invalid_ = false;  // the calls of a share cannot be taken back
  bool has_begun_ = false;
  bool is_launched_ = false;
  bool has_left_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
