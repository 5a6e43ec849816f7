#pragma once

#include <spancl/detail/cuda/bounded_call.hpp>
#include <spancl/nccl/detail/handle.hpp>
#include <spancl/nccl/detail/siblings.hpp>

#include <exception>
#include <mutex>
#include <string>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

void nccl_handle::begin_stop() noexcept {
  const std::lock_guard lock(mutex_);
  if (usable() == nullptr || has_begun_stop_ || (api.revoke == nullptr && !is_owned_)) return;
  try {
    sharing.note_stop();
    start_thread(on_device(device, [self = shared_from_this()] {
      self->revoke_or_abort();
    })).detach();
    has_begun_stop_ = true;
    if (api.revoke == nullptr) status_ = status::stopping;
  } catch (const std::exception& failure) {
    stop_failure_ = concat("its kernels may still be running: ", failure.what());
  }
}

void nccl_handle::await_stop(const deadline& limit) {
  const std::lock_guard lock(mutex_);
  if (status_ == status::released || !stop_failure_.empty()) return;
  if (poll_until(limit.remaining(), [&] { return !is_stopping(); })) return;
  status_ = status::stopping;
  stop_failure_ = describe_slow_stop(limit);
}

void nccl_handle::stop(const deadline& limit) noexcept {
  const std::lock_guard lock(mutex_);
  if (!is_owned_ || has_begun_stop_) return;
  begin_stop();
  // A revoke can wait for those of the process's other ranks, which this thread has yet to start.
  if (usable() != nullptr && in_process && in_process->may_share_this_thread()) return;
  try {
    await_stop(limit);
  } catch (const std::exception&) {  // no memory for the message
  }
}

std::string nccl_handle::describe_slow_stop(const deadline& limit) const {
  return concat("NCCL has not stopped its work after ", limit.timeout(),
                ", so its kernels may still be running and blocking their streams; NCCL cannot "
                "stop some collectives on windows, and waits for the other ranks on this node",
                api.revoke != nullptr ? "" : " and for every CUDA graph that captured it");
}

void nccl_handle::revoke_or_abort() noexcept {
  if (api.revoke != nullptr) {
    constexpr int default_flags = 0;  // NCCL_REVOKE_DEFAULT
    static_cast<void>(api.revoke(comm_, default_flags));
    api.settled_state_of(comm_);  // an earlier error stays on the handle, but its work has stopped
  } else {
    free_with(api.abort);
    free_the_rest();
  }
  has_stopped_ = true;
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
