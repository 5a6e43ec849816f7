#pragma once

#include <spancl/detail/batch/open_batch.hpp>

#include <new>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// One `grouped`, from its start to its end. All that a thread has open share one batch, which the
/// last of them to end launches. If any ends otherwise, the batch is dropped.
class batch_share {
 public:
  batch_share() = default;

  batch_share(communicator_state& state, const call& c) : state_(&state) {
    static_assert(sizeof(open_batch) <= sizeof state.in_batch.room_);
    state.require_usable(c);
    const turn_scope turn(state, c);
    const open_scopes open = state.scopes->find();
    if (open.batch != nullptr) {
      open.batch->add(state, open);
      ++(batch_ = open.batch)->shares_;
      return;
    }
    batch_ = ::new (state.in_batch.room_.data()) open_batch(open);
    batch_->home_ = state.shared_from_this();
    try {
      batch_->add(state, open);
    } catch (...) {
      release();
      throw;
    }
  }

  batch_share(batch_share&& other) noexcept
      : batch_(std::exchange(other.batch_, nullptr)), state_(other.state_) {}

  batch_share& operator=(batch_share other) noexcept {
    std::swap(batch_, other.batch_);
    std::swap(state_, other.state_);
    return *this;
  }

  ~batch_share() {
    if (batch_ != nullptr) drop();
  }

  explicit operator bool() const noexcept { return batch_ != nullptr; }

  void launch(const call& c) {
    if (batch_->opener_ != std::this_thread::get_id())
      throw argument_error(state_->message(c, concat("launch() is called", on_another_thread)));
    batch_share own = std::move(*this);
    if (own.batch_->shares_ == 1) own.batch_->launch(c);
    own.release();
  }

 private:
  static constexpr const char* on_another_thread =
      " on another thread than the one that opened the group";

  void release() noexcept {
    open_batch* const batch = std::exchange(batch_, nullptr);
    if (--batch->shares_ != 0) return;
    const auto home = std::move(batch->home_);
    batch->~open_batch();
  }

  [[gnu::cold, gnu::noinline]] void drop() noexcept {
    batch_->is_invalid_ = true;
    if (batch_->opener_ == std::this_thread::get_id()) return release();
    // NCCL's group can be ended only by its own thread, so it stays open.
    state_->health.fail(concat("a call_batch was destroyed", on_another_thread));
  }

  open_batch* batch_ = nullptr;
  communicator_state* state_ = nullptr;  // the batch keeps it alive
};

}  // namespace SPANCL_NAMESPACE::detail
