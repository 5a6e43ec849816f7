#pragma once

#include <spancl/detail/state/batch_buffers.hpp>
#include <spancl/detail/state/checked_mode.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// Hears of each communicator that is used while the library captures a graph.
class open_capture {
 public:
  virtual void keep(communicator_state& state, const call& c) = 0;

 protected:
  ~open_capture() = default;
};

/// Calls that a backend holds back until the end of their batch.
class queued_calls {
 public:
  virtual ~queued_calls() = default;
  virtual void run() = 0;
};

struct later_calls {
  std::shared_ptr<communicator_state> state;
  std::unique_ptr<queued_calls> calls;
};

/// Launched after the batch that had no room for it.
using later_batch = std::vector<later_calls>;

/// The calls of a thread's outermost `grouped`. Unless it is launched, it is dropped.
class open_batch {
 public:
  open_batch() { this_thread.enter(this); }

  open_batch(const open_batch&) = delete;
  open_batch& operator=(const open_batch&) = delete;

  ~open_batch() {
    leave();
    for (; unclosed_ != nullptr; unclosed_ = unclosed_->next_in_batch.get()) {
      unclosed_->drop_batch();
    }
    while (first_) {
      first_->is_in_batch = first_->is_batch_open = false;
      first_->doing = activity::none;
      if (first_->checker && !is_launched_) drop_comparison(*first_);
      // Other ranks may have launched their half of what was dropped.
      if (first_->has_work_in_batch.exchange(false) && !is_launched_) {
        if (first_->failed()) first_->stop();  // which it could not be while the batch was open
        first_->mark_failed("a group that held its work was dropped because of an exception");
      }
      first_ = std::shared_ptr(std::move(first_->next_in_batch));
    }
  }

  void add(communicator_state& state) {
    if (state.is_in_batch) return;
    state.enter_batch();
    state.is_in_batch = state.is_batch_open = true;
    for (auto& sizes : state.self_transfers) sizes.clear();
    state.later_batches = 0;
    state.batch_share = 0;
    state.next_in_batch = std::exchange(first_, state.owner.lock());
    unclosed_ = &state;
    ++state.context->open_scopes;
    state.context->of_this_thread().enter(this);
  }

  /// Runs `calls`, which take `share` of what one batch can safely hold for a communicator. If
  /// there is no room, they wait for a later batch. The ranks of one thread share those too.
  void run_or_defer(communicator_state& state, double share, std::unique_ptr<queued_calls> calls) {
    if (state.batch_share != 0 && state.batch_share + share > 1) {
      ++state.later_batches;
      state.batch_share = 0;
    }
    state.batch_share += share;
    if (state.later_batches == 0) return calls->run();
    if (later.size() < state.later_batches) later.emplace_back();
    later[state.later_batches - 1].push_back({state.owner.lock(), std::move(calls)});
  }

  /// For checked mode, which tells the other ranks.
  void note_refusal(communicator_state& state, const call& c, const std::string& cause) {
    add(state);
    if (!is_point_to_point(c.kind)) {
      state.checker->note_refusal(c, cause);
    } else if (refused_on_ == nullptr) {
      refused_on_ = &state;
      refused_transfer_ = state.message(c, cause);
    }
  }

  /// Called when an exception leaves an inner `grouped` body, whose calls cannot be taken back.
  void invalidate() noexcept { is_invalid_ = true; }

  void launch(const call& c) {
    leave();
    if (is_invalid_) {
      throw backend_error(first_->message(
          c, "nothing was launched, because an exception left an inner grouped() body"));
    }
    for_each([&](auto& state) {
      if (state.has_work_in_batch) state.require_usable(c);
      require_self_transfers_match(state, c);
    });
    buffers.require_alive(
        [this](communicator_state& state, const call& made, const std::string& cause) {
          if (is_compared(state, made)) note_refusal(state, made, cause);
          throw argument_error(state.message(made, cause));
        });
    try {
      compare_and_close(c);
    } catch (const timeout_error& failure) {
      fail_all(failure);
      throw;
    } catch (const backend_error& failure) {
      fail_all(failure);
      throw;
    }
    is_launched_ = true;
  }

  batch_buffers buffers;
  std::unique_ptr<queued_calls> host_calls;
  // Copies that feed the batch's calls, and copies of their results.
  std::vector<std::unique_ptr<queued_calls>> before_launch;
  std::vector<std::unique_ptr<queued_calls>> after_launch;
  std::vector<later_batch> later;
  std::optional<bool> is_nccl_blocking;  // of the communicators with work here, where it is known
  bool is_nccl_in_progress = false;      // as ncclGroupEnd returned

 private:
  /// They match in order, and NCCL would copy what is sent however small the buffer that gets it.
  static void require_self_transfers_match(const communicator_state& state, const call& c) {
    const auto& [sends, receives] = state.self_transfers;
    const auto [sent, received] =
        std::mismatch(sends.begin(), sends.end(), receives.begin(), receives.end());
    if (sent == sends.end() && received == receives.end()) return;
    throw argument_error(state.message(
        c, sent != sends.end() && received != receives.end()
               ? concat("this rank sends itself ", *sent, " bytes, but receives ", *received,
                        " from itself")
               : concat("this rank's sends to itself (", sends.size(), ") and its receives from ",
                        "itself (", receives.size(), ") do not pair up")));
  }

  void drop_comparison(communicator_state& state) const noexcept {
    try {
      state.checker->drop();
      // The other end may have been launched, and would pair with this rank's next transfer.
      if (&state == refused_on_) {
        state.fail_and_explain("a group was dropped because of " + refused_transfer_,
                               watch_link::reason::mismatch);
      }
    } catch (...) {  // the exception that dropped the batch is the cause
    }
  }

  void compare_and_close(const call& c) {
    // All post before any waits, because one thread may drive several ranks of a communicator.
    for_each([&](auto& state) {
      if (state.checker) post_summaries(state, c);
    });
    for_each([&](auto& state) {
      if (state.checker) await_agreement(state, c);
    });
    for (const auto& copies : before_launch) copies->run();
    for_each([](auto& state) {
      state.is_batch_open = false;
      if (state.has_work_in_batch) state.doing = activity::launching;
    });
    while (unclosed_ != nullptr) {
      std::exchange(unclosed_, unclosed_->next_in_batch.get())->close_batch(*this, c);
    }
    if (host_calls) host_calls->run();
    for_each([&](auto& state) { state.finish_batch(*this, c); });
    for (const auto& copies : after_launch) copies->run();
  }

  void fail_all(const error& failure) {
    for_each([&](auto& state) {
      if (state.has_work_in_batch) state.mark_failed(failure.what());
    });
  }

  template <class Action>
  void for_each(Action action) {
    for (auto* state = first_.get(); state != nullptr; state = state->next_in_batch.get()) {
      action(*state);
    }
  }

  void leave() noexcept {
    if (std::exchange(has_left_, true)) return;
    open_batch* const none = nullptr;
    this_thread.enter(none);
    for_each([&](auto& state) {
      state.context->of_this_thread().enter(none);
      --state.context->open_scopes;
    });
  }

  std::shared_ptr<communicator_state> first_;
  communicator_state* unclosed_ = nullptr;
  bool is_invalid_ = false;
  const communicator_state* refused_on_ = nullptr;
  std::string refused_transfer_;
  bool is_launched_ = false;
  bool has_left_ = false;
};

[[gnu::cold, gnu::noinline]] inline void launch_later(const later_batch& queued, const call& c) {
  open_batch next;
  for (const auto& [state, calls] : queued) {
    next.add(*state);
    state->has_work_in_batch = true;
    calls->run();
  }
  next.launch(c);
}

/// Runs `body` inside the thread's open batch, or else in one of its own, which it then launches.
template <class Body>
void run_in_batch(communicator_state& state, const call& c, Body&& body) {
  state.require_usable(c);
  if (open_batch* outer = state.batch()) {
    outer->add(state);
    try {
      std::forward<Body>(body)();
    } catch (...) {
      outer->invalidate();
      throw;
    }
    return;
  }
  std::vector<later_batch> later;
  {
    open_batch outermost;
    outermost.add(state);
    std::forward<Body>(body)();
    outermost.launch(c);
    later = std::move(outermost.later);
  }
  for (const later_batch& queued : later) launch_later(queued, c);
}

}  // namespace SPANCL_NAMESPACE::detail
