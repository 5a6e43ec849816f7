#pragma once

#include <spancl/core/detail/config_fields.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/core/detail/variables.hpp>
#include <spancl/detail/state/tracing.hpp>
#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/bare_group.hpp>
#include <spancl/nccl/detail/completion_tracker.hpp>
#include <spancl/nccl/detail/library.hpp>
#include <spancl/nccl/detail/teardown.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// `nccl_state` with all that is off the fast path.
class full_state final : public nccl_state {
 public:
  using nccl_state::nccl_state;

  /// A state with no handle yet. The communicator shares the pointer with the graphs, registrations
  /// and caches that use it, and the last of them closes it. Its memory may live on, for references
  /// to find it closed.
  static std::shared_ptr<nccl_state> make(membership members, options effective, int device,
                                          const nccl_state* parent) {
    const auto state = std::make_shared<full_state>(
        std::move(members), std::move(effective), device, parent,
        parent != nullptr ? parent->api() : find_nccl(),
        parent != nullptr ? parent->roster : device_roster::of(device));
    trace_if_asked(*state, parent, /*is_on_gpu=*/true);
    std::shared_ptr<nccl_state> open(
        state.get(), [kept = state](nccl_state* /*state*/) mutable { let_go(std::move(kept)); });
    state->open_ = open;
    state->roster.add(*state);
    return open;
  }

  [[nodiscard]] std::shared_ptr<communicator_state> keep_open() override { return open_.lock(); }

  [[nodiscard]] bool has_feature(std::string_view name) const override {
    if (name == "register_window") return api().register_window != nullptr;
    if (name == "suspend" || name == "resume" || name == "memory_stats")
      return api().suspend != nullptr;
    if (name == "shrink") return links.peers() != nullptr || handle->can_shrink();
    if (name == "float8") return api().has(since::float8);
    for (const config_field& field : config_fields) {
      if (field.name == name) return api().has(field.since);
    }
    return name == "register_buffer";
  }

  void stop() noexcept override {
    if (handle->is_owned()) stop_work_behind(*this);
    handle->stop(stop_deadline());
  }

  [[nodiscard]] std::string stop_failure() const override {
    return handle->is_released() ? "" : handle->stop_failure();
  }

  void prepare(const call& c, cudaStream_t stream, open_scopes open) override {
    prepared_stream_ = stream;
    const std::optional<bool> blocks = is_blocking();
    if (blocks == false && stream == cudaStreamPerThread)
      throw argument_error(message(c, per_thread_stream_refusal));
    if (open.batch != nullptr && blocks && !open.batch->takes_launches(*blocks)) {
      throw argument_error(
          message(c, "one group cannot hold blocking and non-blocking communicators"));
    }
    if (open.capture != nullptr || is_made_of_transfers(c)) connections.note_unseen_transfers();
  }

  void launching(cudaStream_t stream) override {
    if (tracks_calls()) track(stream, call_edge::start);
  }

  void launched(cudaStream_t stream) override {
    if (in_batch.is_member()) {
      stream_in_batch_ = stream;
    } else {
      end_launch(stream);
    }
  }

  void complete(int result) override {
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

  void enter_batch() override {
    api().check("ncclGroupStart", api().group_start());
    long_groups.begin_batch();
  }

  void drop_batch() noexcept override { static_cast<void>(api().drop_group()); }

  [[nodiscard]] bool is_known_to_block() const override { return is_blocking() == true; }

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
      in_batch.has_work() ? finish_launch(c) : await_launch(*this, c);
    }
    end_launch(in_batch.has_work() ? std::optional(stream_in_batch_) : std::nullopt);
  }

  [[nodiscard]] bool may_be_connected(int peer, bool is_send) const override {
    return connections.may_have_unseen_transfers() ||
           history.transfers_with(peer, is_send).calls.count() != 0;
  }

  [[nodiscard]] std::string address_fault(const void* address) const override {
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

  void require_may_block(cudaStream_t stream, const call& c) const override {
    const device_guard guard(device);
    if (scopes->find().capture != nullptr || is_capturing(stream)) {
      throw argument_error(
          message(c, "blocks the host, so it cannot be called during stream capture"));
    }
  }

  void wait(cudaStream_t stream, const call& c) override { wait_for_stream(*this, stream, c); }

  [[nodiscard]] memory_reader reader_for(const call& c) override {
    const device_guard guard(device);
    if (is_capturing(prepared_stream_)) return {};
    return [this, c, stream = prepared_stream_](auto from, auto to, std::size_t bytes) {
      const device_guard its_guard(device);
      const capture_exemption exemption;
      const std::uint64_t confirmed = progress.confirmed();
      wait(stream, c);  // the copy would wait with no deadline
      check_cuda("cudaMemcpyAsync",
                 cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_nccl_reads(stream)));
      wait(stream, c);
      if (in_batch.is_member()) progress.confirm(confirmed);  // its calls are still to be launched
    };
  }

  std::byte* stage(cudaStream_t stream, const call& c, std::size_t bytes) override {
    if (handle->staging.size() < bytes) {
      wait(stream, c);  // allocating may wait for the device, with no deadline
      run_bounded(*this, c,
                  [held = handle, ranks = size, bytes] { held->staging.allocate(ranks, bytes); });
    }
    return handle->staging.data();
  }

  void run_and_wait(cudaStream_t stream, staged_launch<nccl_backend> launch, const call& c,
                    input in, output out) override {
    mark_unwritten(c, out);
    if (may_block_in_launch(c)) {
      wait(stream, c);
      confirm(1);
      nccl_state* const self = this;
      run_first_time(
          {&self, 1}, c, [=, memory = shared_from_this()](nccl_handle& /*one*/, cudaStream_t own) {
            // In a group a launch only reads the state, even on a non-blocking communicator.
            const nccl_backend backend(*self, own);
            backend.begin_group();
            return static_cast<ncclResult_t>(backend.end_group(c, launch(backend, c, in, out)));
          });
    } else {
      // The wait has a deadline, so the watchdog needs no events.
      const nccl_backend backend(*this, stream);
      if (links.trace()) track(stream, call_edge::start);
      backend.complete(launch(backend, c, in, out));
      if (links.trace()) track(stream, call_edge::end);
      wait(stream, c);
    }
    if (looks_unwritten(c, out)) require_no_bare_group(*this, c);
  }

  void require_launched(const call& c) override {
    static_cast<void>(is_ready(*this, c));  // see `nccl_api::state_of`
    const std::size_t line = reinterpret_cast<std::uintptr_t>(c.where.file_name()) + c.where.line();
    const bool is_new_line = !std::exchange(has_asked_at_[line % has_asked_at_.size()], true);
    // Asking costs a warning, which NCCL prints only if this variable is set.
    if (is_new_line || settings.checked || read_variable("NCCL_DEBUG").empty())
      require_no_bare_group(*this, c);
  }

  void mark_closed() override {
    is_closed_ = true;
    completions_.reset();
    set_policies({}, {});
    scratch_pool.reset();
    links.clear();
    health.fail("it was closed");
  }

 private:
  static constexpr const char* per_thread_stream_refusal =
      "cudaStreamPerThread cannot be used with a non-blocking communicator, because NCCL launches "
      "from another thread, where it names another stream";

  [[nodiscard]] bool tracks_calls() const { return watches_completion() || links.trace(); }

  /// Marks the start or the end of the last call.
  void track(cudaStream_t stream, call_edge edge) {
    const device_guard guard(device);
    // A captured call does not run now, and an event recorded there could not be queried.
    if (is_capturing(stream)) return;
    if (!completions_) completions_.emplace(*this);
    completions_->record(stream, history.recorded(), edge);
  }

  void end_launch(std::optional<cudaStream_t> stream) {
    // See `nccl_api::state_of`.
    if (is_blocking() == false && api().version < since::jobs_end_by_polling &&
        handle->usable() != nullptr) {
      handle->poll();
    }
    if (stream && tracks_calls()) track(*stream, call_edge::end);
  }

  void finish_launch(const call& c) {
    const bool is_news = !is_blocking().has_value();
    if (is_news) set_blocking(false);
    await_launch(*this, c);
    if (is_news && has_met_per_thread_stream()) {
      health.fail(message(c, per_thread_stream_refusal));
      throw backend_error(health.cause());
    }
  }

  static void let_go(std::shared_ptr<full_state> state) noexcept {
    nccl_state* const only = state.get();
    if (state->is_inherited()) {
      leak(std::move(state));
    } else if (!state->is_closed_) {
      report_instead_of_throwing([&] { tear_down({&only, 1}, {}); },
                                 state->settings.watch != spancl::watch::off);
    }
  }

  std::weak_ptr<nccl_state> open_;
  std::optional<completion_tracker> completions_;
  cudaStream_t prepared_stream_ = nullptr;
  cudaStream_t stream_in_batch_ = nullptr;  // NCCL makes all streams of a batch wait for its kernel
  std::array<bool, 1024> has_asked_at_{};   // by a hash of the source line
  bool is_closed_ = false;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
