#pragma once

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/detail/state/open_batch.hpp>
#include <spancl/nccl/detail/library.hpp>

#include <atomic>
#include <cstddef>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {
class any_policies;
}

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

class nccl_backend;
struct nccl_resources;
class completion_tracker;

/// Equal for blocking forms that use the same connections. They have no root.
inline int launch_key(const call& c) { return static_cast<int>(signature(c).bits()); }

/// One rank of a GPU communicator, as the collectives see it. What needs a thread or ends the
/// handle is virtual, so that only the code that makes communicators compiles it.
class nccl_state : public communicator_state {
 public:
  nccl_state(membership members, options effective, int on_device, const nccl_state* parent)
      : communicator_state(std::move(members), std::move(effective), parent), device(on_device) {
    is_on_gpu = true;
    // NCCL's shortcut for one rank does not switch devices.
    if (size == 1 || settings.watch == spancl::watch::completion) force_slow_path();
  }

  /// Waits until `stream` is idle, watching for errors that NCCL finds meanwhile.
  virtual void wait(cudaStream_t stream, const call& c) = 0;
  /// Pinned memory for a blocking form.
  virtual std::byte* stage(cudaStream_t stream, const call& c, std::size_t bytes) = 0;
  /// Launches a blocking form, and waits for it.
  virtual void run_and_wait(cudaStream_t stream, staged_launch<nccl_backend> launch, const call& c,
                            input in, output out) = 0;

  /// With `watch::completion`, marks the end of the calls so far on `stream`.
  virtual void track(cudaStream_t stream) = 0;

  /// True if both the header and the loaded library are at least that version.
  [[nodiscard]] bool has(int version) const {
    return NCCL_VERSION_CODE >= version && loaded_version >= version;
  }

  void set_blocking(bool value) {
    is_blocking = value;
    if (!value) force_slow_path();
  }

  void note_stream(cudaStream_t stream) {
    if (stream == cudaStreamPerThread) has_met_per_thread_stream = true;
    if (!first_stream_) first_stream_ = stream;
    if (stream != first_stream_ || stream == cudaStreamPerThread)
      has_several_streams.store(true, std::memory_order_relaxed);
  }

  /// For a launch that has returned success at once. See `state_of`.
  void complete_job() const {
    if (is_blocking == false && loaded_version < since::jobs_end_by_polling && handle != nullptr) {
      static_cast<void>(state_of(handle));
    }
  }

  /// Deals with a result other than success: waits for a launch in progress, or throws.
  [[gnu::cold, gnu::noinline]] void complete(int result) {
    const call c{.kind = history.last_kind()};
    if (result == ncclInProgress) {
      finish_launch(c);
      return;
    }
    const std::string cause =
        describe_nccl_failure("NCCL's call", static_cast<ncclResult_t>(result));
    if (batch() != nullptr) {
      // NCCL will drop the group. Until it has, the communicator cannot be stopped.
      mark_failed(message(c, cause));
      throw backend_error(message(c, cause), result);
    }
    if (result == ncclInvalidArgument && state_of(handle) == ncclSuccess) {
      throw backend_error(message(c, cause), result);  // it refused one call, and can go on
    }
    fail_with(c, cause, result);
  }

  /// True once NCCL has nothing in progress. Throws if it reports an error.
  bool is_ready(const call& c) {
    std::unique_lock lock(mutex);
    if (is_interrupted()) require_usable(c);
    const ncclResult_t now = state_of(handle);
    lock.unlock();
    if (now != ncclSuccess && now != ncclInProgress) {
      fail_with(c, describe_nccl_failure("NCCL's work in the background", now), now);
    }
    return now == ncclSuccess;
  }

  void enter_batch() override { check_nccl("ncclGroupStart", ncclGroupStart()); }

  void drop_batch() noexcept override {
    // NCCL cannot cancel a group, but after any error in one, its end drops all that is queued.
    static_cast<void>(ncclAllReduce(nullptr, nullptr, 0, ncclUint8, ncclSum, nullptr, nullptr));
    static_cast<void>(ncclGroupEnd());
  }

  void close_batch(open_batch& batch, const call& c) override {
    const ncclResult_t result = ncclGroupEnd();
    batch.is_nccl_in_progress = result == ncclInProgress;
    if (result != ncclSuccess && result != ncclInProgress) {
      throw backend_error(message(c, describe_nccl_failure("ncclGroupEnd", result)), result);
    }
  }

  void finish_batch(const open_batch& batch, const call& c) override {
    // Even with no work of ours there, raw calls in the batch may have used it.
    if (batch.is_nccl_in_progress && handle != nullptr)
      has_work_in_batch ? finish_launch(c) : await_launch(c);
    complete_job();
    if (has_work_in_batch && settings.watch == spancl::watch::completion) track(stream_in_batch);
  }

  [[nodiscard]] bool may_be_connected(int peer, bool is_send) const override {
    return may_have_unseen_transfers || history.transfers_with(peer, is_send).count != 0;
  }

  [[nodiscard, gnu::cold, gnu::noinline]] std::string address_fault(
      const void* address) const override {
    cudaPointerAttributes found{};
    check_cuda("cudaPointerGetAttributes", cudaPointerGetAttributes(&found, address));
    if (found.type == cudaMemoryTypeUnregistered) {
      return concat("is in host memory, but the communicator is on device ", device);
    }
    if (found.type == cudaMemoryTypeDevice && found.device != device) {
      return concat("is on device ", found.device, ", but the communicator is on device ", device);
    }
    return "";
  }

  static constexpr const char* per_thread_stream_refusal =
      "cudaStreamPerThread cannot be used with a non-blocking communicator, because NCCL launches "
      "from another thread, where it names another stream";

  ncclComm_t handle = nullptr;  // a copy for the fast path; null once released or abandoned
  const int device;
  const int loaded_version = loaded_nccl_version();
  std::shared_ptr<nccl_resources> resources;
  stream_share policy_stream;  // valid until the close, even if the resources are lost
  std::shared_ptr<const any_policies> root_policies;  // its config policy serves all descendants
  std::optional<bool> is_blocking;  // NCCL cannot be asked, so for a foreign handle it is learnt
  std::vector<int> connected;       // `launch_key` of the blocking forms that have run before
  // Set once any communicator that shares NCCL's resources with this one has been stopped, which
  // stops them all. Null unless the config has `split_share`.
  std::shared_ptr<std::atomic<bool>> shared_stop;
  std::shared_ptr<completion_tracker> completions;
  cudaStream_t stream_in_batch = nullptr;  // NCCL makes all streams of a batch wait for its kernel
  bool may_have_unseen_transfers = false;  // inside collectives, graphs, a warm-up or raw calls
  bool shares_with_children = false;
  int exceptions_at_creation = std::uncaught_exceptions();
  bool is_owned = false;
  bool is_stopped = false;
  bool is_closed = false;
  bool has_staged = false;
  bool has_had_window = false;
  bool has_met_per_thread_stream = false;

 private:
  /// Until this returns, the kernel may not be on the stream, and the caller may not go on.
  [[gnu::cold, gnu::noinline]] void await_launch(const call& c) {
    if (!poll_until(timeout(), [&] { return is_ready(c); })) {
      time_out(c, " while NCCL was connecting or launching");
    }
  }

  [[gnu::cold, gnu::noinline]] void finish_launch(const call& c) {
    const bool is_news = !is_blocking.has_value();
    if (is_news) set_blocking(false);
    await_launch(c);
    if (is_news && has_met_per_thread_stream) {
      mark_failed(message(c, per_thread_stream_refusal));
      throw backend_error(failure);
    }
  }

  std::optional<cudaStream_t> first_stream_;
};

using state_list = std::vector<std::shared_ptr<nccl_state>>;

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
