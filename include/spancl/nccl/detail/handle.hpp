#pragma once

#include <spancl/nccl/detail/api.hpp>
#include <spancl/nccl/detail/resource_sharing.hpp>
#include <spancl/nccl/detail/staging.hpp>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

class siblings;

/// The one owner of an `ncclComm_t`, and of what must outlive every call on it.
///
/// NCCL can wait for ever in making, stopping and freeing one. So that happens on threads which can
/// be left behind, and which hold a share in this. The destructor therefore frees nothing.
class nccl_handle : public std::enable_shared_from_this<nccl_handle> {
 public:
  nccl_handle(const nccl_api& functions, int its_device) : api(functions), device(its_device) {}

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

  /// Throws if `function` has given an error as its `result`, or does so later. It has no limit.
  void wait_until_ready(const char* function, ncclResult_t result = ncclSuccess) const {
    api.check(function, result);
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

  /// Before NCCL could revoke, stopping a communicator freed its handle.
  [[nodiscard]] bool can_shrink() const noexcept {
    return api.shrink != nullptr && (!is_owned_ || api.revoke != nullptr);
  }

  // Stopping the work in flight, which handle.ipp defines. Any thread may do so.

  /// Starts to revoke, which keeps the handle for `shrink`, and does not wait for graphs as
  /// aborting does. Where NCCL cannot revoke, it aborts a handle that is owned.
  SPANCL_DETAIL_ENTRY void begin_stop() noexcept;

  /// Leaves the reason for `stop_failure` if the time runs out.
  SPANCL_DETAIL_ENTRY void await_stop(const deadline& limit);

  /// Both steps, once, for a handle that is owned.
  SPANCL_DETAIL_ENTRY void stop(const deadline& limit) noexcept;

  [[nodiscard]] bool is_running() const noexcept {
    return status_ == status::usable && !has_begun_stop_;
  }
  [[nodiscard]] bool is_stopping() const noexcept { return has_begun_stop_ && !has_stopped_; }

  /// Why the work may still be in flight, or nothing.
  [[nodiscard]] std::string stop_failure() const {
    const std::lock_guard lock(mutex_);
    return stop_failure_;
  }

  [[nodiscard]] SPANCL_DETAIL_ENTRY std::string describe_slow_stop(const deadline& limit) const;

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
  std::shared_ptr<const siblings> in_process;  // null for a handle that the library did not make
  resource_sharing sharing;

 private:
  enum class status : std::uint8_t {
    unmade,
    usable,
    stopping,  // by a thread that frees it, or that has not returned in time
    released,
  };

  SPANCL_DETAIL_ENTRY void revoke_or_abort() noexcept;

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
