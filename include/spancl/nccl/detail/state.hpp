#pragma once

#include <spancl/core/detail/std_parts.hpp>
#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/detail/state/communicator_state.hpp>
#include <spancl/detail/state/open_batch.hpp>
#include <spancl/nccl/detail/library.hpp>

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace spancl::inline v1::detail {

/// What must outlive every NCCL call on a handle, even one that was left behind on its thread.
struct nccl_resources {
  int device = 0;
  ncclComm_t handle = nullptr;
  std::shared_ptr<void> native_config;  // NCCL points into it
  std::shared_ptr<CUstream_st> stream;
  std::byte* staging = nullptr;  // pinned, for the blocking forms
  std::size_t staging_bytes = 0;
};

/// What a communicator hands down to its children, even through a `communicator_ref`. The types
/// are erased so that a program that only borrows does not compile them.
struct kinship {
  std::shared_ptr<void> config_policy;  // a `config_lookup`, or null
  std::shared_ptr<void> stop_flag;      // an atomic bool, where NCCL shares one among relatives
  bool shares_with_children = false;
};

class nccl_state;

/// How the library ends what it owns. A program that only borrows never compiles this.
struct nccl_lifecycle {
  void (*stop)(nccl_state&) noexcept;
  void (*retire)(nccl_state&) noexcept;
};

/// The NCCL group that the thread's `grouped` call holds open.
struct nccl_group {
  int depth;
  std::optional<bool> is_blocking;  // of the communicators with work in it, where that is known
  bool ended_in_progress;
};

[[gnu::visibility("default")]] inline constinit thread_local nccl_group this_nccl_group{};

/// Equal for blocking forms that use the same connections. They have no root.
inline int launch_key(const call& c) { return static_cast<int>(signature(c).bits()); }

class nccl_state final : public communicator_state {
 public:
  [[gnu::cold, gnu::noinline]] static std::shared_ptr<nccl_state> make(membership members,
                                                                       options effective,
                                                                       int device) {
    return {new nccl_state(std::move(members), std::move(effective), device),
            [](nccl_state* state) {
              if (state->lifecycle != nullptr) state->lifecycle->retire(*state);
              state->peers.reset();
              delete state;
            }};
  }

  /// True if both the header and the loaded library are at least that version.
  [[nodiscard]] bool has(int version) const {
    return NCCL_VERSION_CODE >= version && loaded_version >= version;
  }

  void set_blocking(bool value) {
    is_blocking = value;
    if (!value) needs_care = 1;
  }

  void note_stream(cudaStream_t stream) {
    if (stream == cudaStreamPerThread) has_met_per_thread_stream = true;
  }

  /// Deals with a result other than success: waits for a launch in progress, or throws.
  [[gnu::cold, gnu::noinline]] void complete(int result) {
    const call c = history.last();
    if (result == ncclInProgress) {
      finish_launch(c);
      return;
    }
    const std::string cause = describe_failure("NCCL's call", static_cast<ncclResult_t>(result));
    if (this_thread.group != nullptr) {
      // NCCL will drop the group. Until it has, the communicator cannot be stopped.
      mark_failed(message(c, cause));
      throw backend_error(message(c, cause), result);
    }
    if (result == ncclInvalidArgument && state_of(handle) == ncclSuccess) {
      throw backend_error(message(c, cause), result);  // it refused one call, and can go on
    }
    break_down(c, cause, result);
  }

  /// True once NCCL has nothing in progress. Throws if it reports an error.
  bool is_settled(const call& c) {
    const ncclResult_t now = state_of(handle);
    if (now != ncclSuccess && now != ncclInProgress) {
      break_down(c, describe_failure("NCCL's work in the background", now), now);
    }
    return now == ncclSuccess;
  }

  /// Gives up a handle that another thread is still using. NCCL may not be told from this one.
  void abandon() noexcept {
    handle = nullptr;
    if (resources) stream_after_failure = resources->stream;
    resources.reset();
  }

  void open_group() override {
    check("ncclGroupStart", ncclGroupStart());
    if (this_nccl_group.depth++ == 0) this_nccl_group.is_blocking.reset();
  }

  void drop_group() noexcept override {
    // NCCL cannot cancel a group, but after any error in one, its end drops all that is queued.
    static_cast<void>(ncclAllReduce(nullptr, nullptr, 0, ncclUint8, ncclSum, nullptr, nullptr));
    --this_nccl_group.depth;
    static_cast<void>(ncclGroupEnd());
    sent_to_self = received_from_self = 0;
  }

  void close_group(const call& group) override {
    if (sent_to_self != received_from_self) {
      // NCCL would copy what is sent, however small the buffer that receives it.
      const std::string cause = concat("this rank sends itself ", sent_to_self,
                                       " bytes, but receives ", received_from_self, " from itself");
      drop_group();
      throw argument_error(message(group, cause));
    }
    --this_nccl_group.depth;
    const ncclResult_t result = ncclGroupEnd();
    this_nccl_group.ended_in_progress = result == ncclInProgress;
    if (result != ncclSuccess && result != ncclInProgress) {
      throw backend_error(message(group, describe_failure("ncclGroupEnd", result)), result);
    }
  }

  void settle_group(const call& group) override {
    if (!this_nccl_group.ended_in_progress || handle == nullptr) return;
    if (has_work_in_group) {
      finish_launch(group);
      return;
    }
    await_launch(group);  // raw calls in the group may have used it
  }

  void stop() noexcept override {
    if (lifecycle != nullptr) lifecycle->stop(*this);
  }

  [[nodiscard, gnu::cold, gnu::noinline]] std::string judge_address(
      const void* address) const override {
    cudaPointerAttributes found{};
    check("cudaPointerGetAttributes", cudaPointerGetAttributes(&found, address));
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
  std::shared_ptr<nccl_resources> resources = std::make_shared<nccl_resources>();
  std::shared_ptr<CUstream_st> stream_after_failure;  // `stream()` stays valid until the close
  const nccl_lifecycle* lifecycle = nullptr;
  std::optional<bool> is_blocking;  // NCCL cannot be asked, so for a foreign handle it is learnt
  std::vector<int> connected;       // `launch_key` of the blocking forms that have run before
  std::size_t sent_to_self = 0;     // bytes, in the open group
  std::size_t received_from_self = 0;
  kinship kin;
  int exceptions_at_creation = std::uncaught_exceptions();
  bool is_owned = false;
  bool is_stopped = false;
  bool has_had_window = false;
  bool has_met_per_thread_stream = false;

 private:
  nccl_state(membership members, options effective, int on_device)
      : communicator_state(std::move(members), std::move(effective)), device(on_device) {
    resources->device = device;
    if (size == 1) needs_care = 1;  // NCCL's shortcut for one rank does not switch devices
  }

  /// Until this returns, the kernel may not be on the stream, and the caller may not go on.
  [[gnu::cold, gnu::noinline]] void await_launch(const call& c) {
    if (!poll_until(new_deadline(), [&] { return is_settled(c); })) {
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
};

}  // namespace spancl::inline v1::detail
