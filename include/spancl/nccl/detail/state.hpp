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

/// One rank of a GPU communicator, as the collectives see it. What is off the fast path is virtual,
/// so that only the code that makes communicators compiles it.
class nccl_state : public communicator_state {
 public:
  nccl_state(membership members, options effective, int its_device, const nccl_state* parent,
             const nccl_api& functions, device_roster& others)
      : communicator_state(std::move(members), std::move(effective), parent),
        device(its_device),
        handle(std::make_shared<nccl_handle>(functions, device)),
        roster(others),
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

  /// Throws unless NCCL can launch `c` on that stream and in those scopes.
  virtual void prepare(const call& c, cudaStream_t stream, open_scopes open) = 0;
  /// These two stand around the launch of the call that was recorded last.
  virtual void launching(cudaStream_t stream) = 0;
  virtual void launched(cudaStream_t stream) = 0;
  /// Deals with a result other than success: waits for a launch in progress, or throws.
  [[gnu::cold]] virtual void complete(int result) = 0;
  /// Throws during a capture.
  virtual void require_may_block(cudaStream_t stream, const call& c) const = 0;
  /// Waits until `stream` is idle, watching for errors that NCCL finds meanwhile.
  virtual void wait(cudaStream_t stream, const call& c) = 0;
  /// Pinned memory for a blocking form.
  virtual std::byte* stage(cudaStream_t stream, const call& c, std::size_t bytes) = 0;
  /// Launches a blocking form, and waits for it.
  virtual void run_and_wait(cudaStream_t stream, staged_launch<nccl_backend> launch, const call& c,
                            input in, output out) = 0;
  /// Lets go of all that it holds, once the handle has been freed. Later calls throw.
  virtual void mark_closed() = 0;

  [[nodiscard, SPANCL_DETAIL_INLINE]] const nccl_api& api() const { return handle->api; }
  [[nodiscard]] bool watches_completion() const {
    return settings.watch == spancl::watch::completion;
  }

  [[nodiscard]] bool is_between_calls() const {
    return progress.doing() == activity::none && !in_batch.is_open();
  }

  /// For any thread. An NCCL that cannot revoke frees the handle, which none may be using then.
  [[nodiscard]] bool can_stop_now() const { return api().revoke != nullptr || is_between_calls(); }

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

  /// NCCL cannot be asked, so for a foreign handle it is unknown until a call shows it.
  [[nodiscard]] std::optional<bool> is_blocking() const { return is_blocking_; }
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

  [[nodiscard]] bool has_met_per_thread_stream() const { return has_met_per_thread_stream_; }
  void note_stream(cudaStream_t stream) {
    if (stream == cudaStreamPerThread) has_met_per_thread_stream_ = true;
    if (!first_stream_) first_stream_ = stream;
    if (stream != first_stream_ || stream == cudaStreamPerThread) progress.note_another_stream();
  }

  const int device;
  const std::shared_ptr<nccl_handle> handle;
  device_roster& roster;
  const std::thread::id maker = std::this_thread::get_id();
  known_connections connections;
  long_group_cutter long_groups;
  std::shared_ptr<CUmemPoolHandle_st> scratch_pool;  // made by the first call that needs scratch

 private:
  [[noreturn, gnu::cold, gnu::noinline]] void refuse_reference(operation kind,
                                                               std::source_location where) const {
    throw backend_error(message({kind, where}, "it was closed"));
  }

  std::optional<bool> is_blocking_;
  nccl_state*& self_ = leak(this);  // one word outlives every reference
  bool takes_references_ = true;
  bool has_met_per_thread_stream_ = false;
  std::optional<cudaStream_t> first_stream_;
  stream_share policy_stream_;
  std::shared_ptr<const any_policies> root_policies_;
  std::string config_name_ = settings.name;
  int exceptions_at_creation_ = std::uncaught_exceptions();
};

using state_list = std::vector<std::shared_ptr<nccl_state>>;

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
