#pragma once

#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/completion_tracker.hpp>
#include <spancl/nccl/detail/waiting.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// `nccl_state` with the waits that need threads.
class full_state final : public nccl_state {
 public:
  using nccl_state::nccl_state;

  void stop() noexcept override { stop_owned(*this); }
  [[nodiscard]] std::string stop_failure() const override {
    return resources ? resources->stop_failure : "";
  }
  void wait(cudaStream_t stream, const call& c) override { wait_for_stream(*this, stream, c); }

  void track(cudaStream_t stream) override {
    const device_guard guard(device);
    if (!completions) completions = std::make_shared<completion_tracker>(*this);
    completions->record(stream, history.recorded());
  }

  std::byte* stage(cudaStream_t stream, const call& c, std::size_t bytes) override {
    if (resources->staging_bytes < bytes) {
      wait(stream, c);  // allocating may wait for the device, with no deadline
      has_staged = true;
      run_bounded(*this, c,
                  [held = resources, wanted = std::max(bytes, usual_staging_bytes(size))] {
                    allocate_staging(*held, wanted);
                  });
    }
    return resources->staging;
  }

  void run_and_wait(cudaStream_t stream, staged_launch<nccl_backend> launch, const call& c,
                    input in, output out) override {
    if (!may_block_in_launch(*this, c)) {
      const nccl_backend backend(*this, stream);
      backend.complete(launch(backend, c, in, out));
      wait(stream, c);
      return;
    }
    // Earlier work first: once a thread is stuck inside NCCL, it could not be stopped.
    wait(stream, c);
    --confirmed;
    // That thread may outlive both this state and the caller's stream, so it gets its own.
    const auto copy =
        std::make_shared<full_state>(membership{rank, global_ranks}, settings, device, nullptr);
    copy->handle = handle;
    const stream_share own = create_stream(device, false);
    run_bounded(*this, c, [copy, own, launch, c, in, out] {
      check_nccl("NCCL's call", static_cast<ncclResult_t>(launch({*copy, own.get()}, c, in, out)));
    });
    connected.push_back(launch_key(c));
    wait(own.get(), c);
  }
};

/// Shared by a communicator and the graphs, registrations and caches that use its handle. The state
/// is an object of its own so that it can outlive the handle, for references to find it closed.
class handle_owner {
 public:
  /// A state with no handle yet. The pointer is a share in its owner.
  static std::shared_ptr<nccl_state> make(membership members, options effective, int device,
                                          const nccl_state* parent) {
    const auto owner = std::make_shared<handle_owner>(
        std::make_shared<full_state>(std::move(members), std::move(effective), device, parent));
    std::shared_ptr<nccl_state> state(owner, owner->state_.get());
    state->owner = state;
    state->resources = std::make_shared<nccl_resources>();
    state->resources->device = device;
    return state;
  }

  explicit handle_owner(std::shared_ptr<nccl_state> state) : state_(std::move(state)) {}
  handle_owner(const handle_owner&) = delete;
  handle_owner& operator=(const handle_owner&) = delete;

  ~handle_owner() {
    nccl_state* const only = state_.get();
    if (only->is_inherited()) {
      leak(std::move(state_));
    } else if (!only->is_closed) {
      report_instead_of_throwing([&] { tear_down({&only, 1}, {}); },
                                 only->settings.watch != watch::off);
    }
  }

 private:
  std::shared_ptr<nccl_state> state_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
