#pragma once

#include <spancl/core/detail/thread.hpp>
#include <spancl/nccl/detail/api.hpp>
#include <spancl/nccl/detail/resource_sharing.hpp>
#include <spancl/nccl/detail/siblings.hpp>
#include <spancl/nccl/detail/staging.hpp>

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The one owner of an `ncclComm_t`, and of what must outlive every call on it.
///
/// NCCL can wait for ever in making, stopping and freeing one. So that happens on threads which can
/// be left behind, and which hold a share in this. The destructor therefore frees nothing.
class nccl_handle : public std::enable_shared_from_this<nccl_handle> {
 public:
  nccl_handle(const nccl_api& functions, int on_device) : api(functions), device(on_device) {}

  /// For whoever has the right to call NCCL: a communicator that has not failed, or such a thread.
  [[nodiscard, SPANCL_DETAIL_INLINE]] ncclComm_t get() const noexcept { return comm_; }

  /// Null unless the communicator may still use it.
  [[nodiscard]] ncclComm_t usable() const noexcept {
    return status_ == status::usable ? comm_ : nullptr;
  }

  /// NCCL's asynchronous state. Another thread may be aborting it.
  ncclResult_t poll() const {
    const std::lock_guard lock(mutex_);
    return api.state_of(usable());
  }

  /// It has no limit.
  void wait_until_ready(const char* function) const {
    api.check(function, api.settled_state_of(comm_));
  }

  // Making it.

  /// NCCL keeps pointers into `config`.
  void configure(std::shared_ptr<ncclConfig_t> config) { config_ = std::move(config); }
  [[nodiscard]] ncclConfig_t* config() const noexcept { return config_.get(); }
  [[nodiscard]] ncclComm_t* destination() noexcept { return &comm_; }

  void borrow(ncclComm_t comm) noexcept {
    comm_ = comm;
    status_ = status::usable;
  }

  /// From now on the library frees it, unless it has been lost. `stream` lives until then.
  void own(stream_share stream) noexcept {
    const std::lock_guard lock(mutex_);
    if (status_ == status::unmade) status_ = status::usable;
    if (status_ != status::usable) return;
    is_owned_ = true;
    stream_ = std::move(stream);
  }

  [[nodiscard]] bool is_owned() const noexcept { return is_owned_; }

  // Stopping the work in flight. Any thread may do so.

  /// Starts to revoke, which keeps the handle for `shrink`, and does not wait for graphs as
  /// aborting does. Where NCCL cannot revoke, it aborts a handle that is owned.
  void begin_stop() noexcept {
    const std::lock_guard lock(mutex_);
    if (usable() == nullptr || has_begun_stop_ || (api.revoke == nullptr && !is_owned_)) return;
    try {
      sharing.note_stop();
      start_thread([self = shared_from_this()] { self->revoke_or_abort(); }).detach();
      has_begun_stop_ = true;
      if (api.revoke == nullptr) status_ = status::stopping;
    } catch (const std::exception& failure) {
      stop_failure_ = concat("its kernels may still be running: ", failure.what());
    }
  }

  /// Leaves the reason for `stop_failure` if the time runs out.
  void await_stop(const deadline& limit) {
    const std::lock_guard lock(mutex_);
    if (status_ == status::released || !stop_failure_.empty()) return;
    if (poll_until(limit.remaining(), [&] { return !is_stopping(); })) return;
    status_ = status::stopping;
    stop_failure_ = describe_slow_stop(limit);
  }

  /// Both steps, once, for a handle that is owned.
  void stop(const deadline& limit) noexcept {
    const std::lock_guard lock(mutex_);
    if (!is_owned_ || has_begun_stop_) return;
    begin_stop();
    // A revoke can wait for those of the process's other ranks, which this thread has yet to start.
    if (usable() != nullptr && in_process.may_share_this_thread()) return;
    try {
      await_stop(limit);
    } catch (const std::exception&) {  // no memory for the message
    }
  }

  [[nodiscard]] bool is_stopping() const noexcept { return has_begun_stop_ && !has_stopped_; }

  /// Why the work may still be in flight, or nothing.
  [[nodiscard]] std::string stop_failure() const {
    const std::lock_guard lock(mutex_);
    return stop_failure_;
  }

  [[nodiscard]] std::string describe_slow_stop(const deadline& limit) const {
    return concat("NCCL has not stopped its work after ", limit.timeout(),
                  ", so its kernels may still be running and blocking their streams; NCCL cannot "
                  "stop some collectives on windows, and waits for the other ranks on this node",
                  api.revoke != nullptr ? "" : " and for every CUDA graph that captured it");
  }

  // Freeing it.

  /// Leaves it to a thread, which frees it or is stuck in it. False if that was done before.
  bool release() noexcept {
    const std::lock_guard lock(mutex_);
    return status_.exchange(status::released) != status::released;
  }

  [[nodiscard]] bool is_released() const noexcept { return status_ == status::released; }

  /// `function` is NCCL's abort or destroy. `free_the_rest` follows, outside any NCCL group.
  ncclResult_t free_with(ncclResult_t (*function)(ncclComm_t)) noexcept {
    return comm_ != nullptr ? function(std::exchange(comm_, nullptr)) : ncclSuccess;
  }

  void free_the_rest() noexcept {
    staging.free();
    stream_.reset();
  }

  const nccl_api api;
  const int device;
  staging_buffer staging;
  siblings in_process;
  resource_sharing sharing;

 private:
  enum class status : std::uint8_t {
    unmade,
    usable,
    stopping,  // by a thread that frees it, or that has not returned in time
    released,
  };

  void revoke_or_abort() noexcept {
    const capture_exemption exemption;
    static_cast<void>(cudaSetDevice(device));
    if (api.revoke != nullptr) {
      constexpr int default_flags = 0;  // NCCL_REVOKE_DEFAULT
      static_cast<void>(api.revoke(comm_, default_flags));
      api.settled_state_of(
          comm_);  // an earlier error stays on the handle, but its work has stopped
    } else {
      free_with(api.abort);
      free_the_rest();
    }
    has_stopped_ = true;
  }

  ncclComm_t comm_ = nullptr;
  std::atomic<status> status_ = status::unmade;
  std::atomic<bool> is_owned_ = false;
  std::atomic<bool> has_begun_stop_ = false;
  std::atomic<bool> has_stopped_ = false;
  std::shared_ptr<ncclConfig_t> config_;
  stream_share stream_;
  std::string stop_failure_;
  mutable std::recursive_mutex mutex_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
