#pragma once

#include <spancl/core/call.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/error.hpp>
#include <spancl/detail/state/checked_mode.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <string>
#include <utility>

namespace spancl::inline v1::detail {

class open_group;

/// Hears of each communicator that is used while the library captures a graph.
class open_capture {
 public:
  virtual void keep(communicator_state& state, const call& c) = 0;

 protected:
  ~open_capture() = default;
};

/// What the calling thread is in the middle of.
struct thread_context {
  unsigned needs_care;  // non-zero while either pointer is set; the fast path tests only this
  open_group* group;
  open_capture* capture;
};

// Visible, so that a program and its shared libraries see one context.
[[gnu::visibility("default")]] inline constinit thread_local thread_context this_thread{};

/// The thread's outermost `grouped` call. Unless it is launched, it is dropped.
class open_group {
 public:
  open_group() {
    this_thread.group = this;
    ++this_thread.needs_care;
  }

  open_group(const open_group&) = delete;
  open_group(open_group&&) = delete;
  open_group& operator=(const open_group&) = delete;
  open_group& operator=(open_group&&) = delete;

  ~open_group() {
    leave();
    for (; unclosed_ != nullptr; unclosed_ = unclosed_->next_in_group.get()) {
      unclosed_->drop_group();
    }
    while (first_) {
      first_->is_in_group = false;
      // Other ranks may have launched their half of what was dropped.
      if (std::exchange(first_->has_work_in_group, false) && !is_launched_) {
        if (first_->failed()) first_->stop();  // which it could not be while the group was open
        first_->mark_failed("a group that held its work was dropped because of an exception");
      }
      first_ = std::shared_ptr(std::move(first_->next_in_group));
    }
  }

  void enlist(communicator_state& state) {
    if (state.is_in_group) return;
    state.open_group();
    state.is_in_group = true;
    state.next_in_group = std::exchange(first_, state.shared_from_this());
    unclosed_ = &state;
  }

  /// Called when an exception leaves an inner `grouped` body, whose calls cannot be taken back.
  void spoil() noexcept { is_spoilt_ = true; }

  template <class = deferred>
  void launch(const call& group) {
    leave();
    if (is_spoilt_) {
      throw backend_error(first_->message(
          group, "nothing was launched, because an exception left an inner grouped() body"));
    }
    for_each([&](auto& state) {
      if (state.has_work_in_group) state.require_usable(group);
    });
    try {
      compare_and_close(group);
    } catch (const timeout_error& failure) {
      fail_all(failure);
      throw;
    } catch (const backend_error& failure) {
      fail_all(failure);
      throw;
    }
    is_launched_ = true;
  }

 private:
  template <class = deferred>
  void compare_and_close(const call& group) {
    // All post before any waits, because one thread may drive several ranks of a communicator.
    for_each([&](auto& state) {
      if (state.settings.checked && state.peers) post_claims(state, group);
    });
    for_each([&](auto& state) {
      if (state.settings.checked && state.peers) await_agreement(state, group);
    });
    while (unclosed_ != nullptr) {
      std::exchange(unclosed_, unclosed_->next_in_group.get())->close_group(group);
    }
    for_each([&](auto& state) { state.settle_group(group); });
  }

  template <class = deferred>
  void fail_all(const error& failure) {
    for_each([&](auto& state) {
      if (state.has_work_in_group) state.mark_failed(failure.what());
    });
  }

  template <class Action>
  void for_each(Action action) {
    for (auto* state = first_.get(); state != nullptr; state = state->next_in_group.get()) {
      action(*state);
    }
  }

  void leave() noexcept {
    if (this_thread.group != this) return;
    this_thread.group = nullptr;
    --this_thread.needs_care;
  }

  std::shared_ptr<communicator_state> first_;
  communicator_state* unclosed_ = nullptr;
  bool is_spoilt_ = false;
  bool is_launched_ = false;
};

}  // namespace spancl::inline v1::detail
