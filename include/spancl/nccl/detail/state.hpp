#pragma once

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/detail/batch/open_batch.hpp>
#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/nccl/detail/connections.hpp>
#include <spancl/nccl/detail/handle.hpp>
#include <spancl/nccl/detail/long_groups.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {
class any_policies;
}

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

class device_roster;
class nccl_backend;

enum class call_edge : bool { start, end };

/// One rank of a GPU communicator, as the collectives see it. What needs a thread or ends the
/// handle is virtual, so that only the code that makes communicators compiles it.
class nccl_state : public communicator_state {
 public:
  nccl_state(membership members, options effective, int its_device, const nccl_state* parent,
             const nccl_api& functions, std::shared_ptr<device_roster> others)
      : communicator_state(std::move(members), std::move(effective), parent),
        device(its_device),
        handle(std::make_shared<nccl_handle>(functions, device)),
        roster(std::move(others)),
        long_groups(api().version, size) {
    // NCCL's shortcut for one rank does not switch devices.
    if (size == 1 || watches_completion()) health.force_slow_path();
  }

  nccl_state(const nccl_state&) = delete;
  nccl_state& operator=(const nccl_state&) = delete;
  ~nccl_state() override { self_ = nullptr; }

  /// A pointer that is trivial to copy, and yet becomes null when the state is destroyed.
  class reference {
   public:
    explicit reference(nccl_state& state) : cell_(&state.self_) {}
    explicit operator bool() const { return *cell_ != nullptr; }
    nccl_state& operator*() const { return **cell_; }
    nccl_state* operator->() const { return *cell_; }

   private:
    nccl_state* const* cell_;
  };

  /// Throws during a capture.
  virtual void require_may_block(cudaStream_t stream, const call& c) const = 0;
  /// Waits until `stream` is idle, watching for errors that NCCL finds meanwhile.
  virtual void wait(cudaStream_t stream, const call& c) = 0;
  /// Pinned memory for a blocking form.
  virtual std::byte* stage(cudaStream_t stream, const call& c, std::size_t bytes) = 0;
  /// Launches a blocking form, and waits for it.
  virtual void run_and_wait(cudaStream_t stream, staged_launch<nccl_backend> launch, const call& c,
                            input in, output out) = 0;
  /// For `watch::completion` and the trace, marks the start or the end of the last call on
  /// `stream`.
  virtual void track(cudaStream_t stream, call_edge edge) = 0;

  /// Lets go of all that it holds, once the handle has been freed. Later calls throw.
  virtual void mark_closed() {
    policy_stream_.reset();
    root_policies_.reset();
    scratch_pool.reset();
    links.clear();
    health.fail("it was closed");
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] const nccl_api& api() const { return handle->api; }
  [[nodiscard]] bool watches_completion() const {
    return settings.watch == spancl::watch::completion;
  }

  [[nodiscard]] bool tracks_calls() const { return watches_completion() || links.trace(); }
  [[nodiscard]] cudaStream_t prepared_stream() const { return prepared_stream_; }

  /// True while an exception that began after the communicator was made unwinds the stack.
  [[nodiscard]] bool is_unwinding() const {
    return std::uncaught_exceptions() > exceptions_at_creation_;
  }

  /// Stopping follows a failure that may already have taken the whole timeout.
  [[nodiscard]] deadline stop_deadline() const {
    return deadline(std::min<std::chrono::milliseconds>(usual_timeout(), std::chrono::seconds(30)));
  }

  /// The config policy of the first ancestor serves all its descendants.
  void set_policies(std::shared_ptr<const any_policies> of_root, stream_share stream) {
    root_policies_ = std::move(of_root);
    policy_stream_ = std::move(stream);
  }
  [[nodiscard]] const std::shared_ptr<const any_policies>& root_policies() const {
    return root_policies_;
  }
  [[nodiscard]] const stream_share& policy_stream() const { return policy_stream_; }

  /// The name that its config was found under, which may have a mesh's axes in another order.
  [[nodiscard]] const std::string& config_name() const { return config_name_; }
  void set_config_name(const std::string& name) { config_name_ = name; }

  void own_handle() { handle->own(policy_stream_); }

  /// For when the communicator is closed, though a graph or a cache may go on using the handle.
  void end_references() noexcept { takes_references_ = false; }

  [[SPANCL_DETAIL_INLINE]] void admit_reference(operation kind, std::source_location where) const {
    if (!takes_references_) [[unlikely]]
      refuse_reference(kind, where);
  }

  void set_blocking(bool value) {
    is_blocking_ = value;
    if (!value) health.force_slow_path();
  }

  /// A wait confirms only the calls on its own stream.
  [[nodiscard]] bool may_have_work_in_flight() const {
    return history.recorded() != progress.confirmed() || progress.has_several_streams();
  }

  /// Then it is launched from another thread, with a deadline.
  [[nodiscard]] bool may_block_in_launch(const call& c) const {
    return size != 1 && is_blocking_ != false && !connections.has_run(c);
  }

  void note_stream(cudaStream_t stream) {
    if (stream == cudaStreamPerThread) has_met_per_thread_stream_ = true;
    if (!first_stream_) first_stream_ = stream;
    if (stream != first_stream_ || stream == cudaStreamPerThread) progress.note_another_stream();
  }

  /// Throws unless NCCL can launch `c` on that stream and in those scopes.
  void prepare(const call& c, cudaStream_t stream, open_scopes open) {
    prepared_stream_ = stream;
    if (is_blocking_ == false && stream == cudaStreamPerThread)
      refuse(c, per_thread_stream_refusal);
    if (open.batch != nullptr && is_blocking_ && !open.batch->takes_launches(*is_blocking_)) {
      refuse(c, "one group cannot hold blocking and non-blocking communicators");
    }
    if (open.capture != nullptr || is_made_of_transfers(c)) {
      connections.note_unseen_transfers();
    }
  }

  void launching(cudaStream_t stream) {
    if (tracks_calls()) track(stream, call_edge::start);
  }

  void launched(cudaStream_t stream) {
    if (in_batch.is_member()) {
      stream_in_batch_ = stream;
    } else {
      end_launch(stream);
    }
  }

  /// Deals with a result other than success: waits for a launch in progress, or throws.
  [[gnu::cold]] virtual void complete(int result) {
    const call c{.kind = history.last_kind()};
    if (result == ncclInProgress) return finish_launch(c);
    const std::string cause = api().describe("NCCL's call", static_cast<ncclResult_t>(result));
    if (in_batch.is_member()) {
      // NCCL will drop the group. Until it has, the communicator cannot be stopped.
      health.fail(message(c, cause));
      throw backend_error(message(c, cause), result);
    }
    if (result == ncclInvalidArgument && handle->poll() == ncclSuccess) {
      // It refused one call, and can go on.
      throw backend_error(message(c, cause), result);
    }
    fail_with(c, cause, result);
  }

  /// True once NCCL has nothing in progress. Throws if it reports an error.
  bool is_ready(const call& c) {
    if (health.is_interrupted()) require_usable(c);
    const ncclResult_t now = handle->poll();
    if (now != ncclSuccess && now != ncclInProgress) {
      fail_with(c, api().describe("NCCL's work in the background", now), now);
    }
    return now == ncclSuccess;
  }

  void enter_batch() override {
    api().check("ncclGroupStart", api().group_start());
    long_groups.begin_batch();
  }

  void drop_batch() noexcept override { static_cast<void>(api().drop_group()); }

  [[nodiscard]] bool is_known_to_block() const override { return is_blocking_ == true; }

  bool close_batch(const call& c) override {
    const ncclResult_t result = api().group_end();
    if (result != ncclSuccess && result != ncclInProgress) {
      throw backend_error(message(c, api().describe("ncclGroupEnd", result)), result);
    }
    return result == ncclInProgress;
  }

  void finish_batch(const call& c, bool is_in_background) override {
    // Even with no work of ours there, raw calls in the batch may have used it.
    if (is_in_background && handle->usable() != nullptr) {
      in_batch.has_work() ? finish_launch(c) : await_launch(c);
    }
    end_launch(in_batch.has_work() ? std::optional(stream_in_batch_) : std::nullopt);
  }

  [[nodiscard]] bool may_be_connected(int peer, bool is_send) const override {
    return connections.may_have_unseen_transfers() ||
           history.transfers_with(peer, is_send).calls.count() != 0;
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

  const int device;
  const std::shared_ptr<nccl_handle> handle;
  const std::shared_ptr<device_roster> roster;
  const std::thread::id maker = std::this_thread::get_id();
  known_connections connections;
  long_group_cutter long_groups;
  std::shared_ptr<CUmemPoolHandle_st> scratch_pool;  // made by the first call that needs scratch

 private:
  static constexpr const char* per_thread_stream_refusal =
      "cudaStreamPerThread cannot be used with a non-blocking communicator, because NCCL launches "
      "from another thread, where it names another stream";

  [[noreturn, gnu::cold, gnu::noinline]] void refuse(const call& c, const char* cause) const {
    throw argument_error(message(c, cause));
  }

  [[noreturn, gnu::cold, gnu::noinline]] void refuse_reference(operation kind,
                                                               std::source_location where) const {
    throw backend_error(message({kind, where}, "it was closed"));
  }

  void end_launch(std::optional<cudaStream_t> stream) {
    // See `nccl_api::state_of`.
    if (is_blocking_ == false && api().version < since::jobs_end_by_polling &&
        handle->usable() != nullptr) {
      handle->poll();
    }
    if (stream && tracks_calls()) track(*stream, call_edge::end);
  }

  /// Until this returns, the kernel may not be on the stream, and the caller may not go on.
  [[gnu::cold, gnu::noinline]] void await_launch(const call& c) {
    if (!poll_until(timeout(), [&] { return is_ready(c); })) {
      time_out(c, " while NCCL was connecting or launching");
    }
  }

  [[gnu::cold, gnu::noinline]] void finish_launch(const call& c) {
    const bool is_news = !is_blocking_.has_value();
    if (is_news) set_blocking(false);
    await_launch(c);
    if (is_news && has_met_per_thread_stream_) {
      health.fail(message(c, per_thread_stream_refusal));
      throw backend_error(health.cause());
    }
  }

  std::optional<bool> is_blocking_;  // NCCL cannot be asked, so for a foreign handle it is learnt
  nccl_state*& self_ = leak(this);   // one word outlives every reference
  bool takes_references_ = true;
  bool has_met_per_thread_stream_ = false;
  std::optional<cudaStream_t> first_stream_;
  cudaStream_t prepared_stream_ = nullptr;
  cudaStream_t stream_in_batch_ = nullptr;  // NCCL makes all streams of a batch wait for its kernel
  stream_share policy_stream_;
  std::shared_ptr<const any_policies> root_policies_;
  std::string config_name_ = settings.name;
  int exceptions_at_creation_ = std::uncaught_exceptions();
};

using state_list = std::vector<std::shared_ptr<nccl_state>>;

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
