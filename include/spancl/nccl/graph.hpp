#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/detail/cuda/stream_capture.hpp>
#include <spancl/detail/cuda/stream_fork.hpp>
#include <spancl/detail/state/observation.hpp>
#include <spancl/nccl/communicator.hpp>
#include <spancl/nccl/detail/captured_memory.hpp>
#include <spancl/nccl/detail/device_roster.hpp>

#include <cuda_runtime_api.h>

#include <concepts>
#include <memory>
#include <source_location>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_NAMESPACE {
/// A sequence of calls and kernels that `capture` has recorded, and that can be replayed.
///
/// It can be moved but not copied. NCCL's teardown waits for every graph that captured a
/// communicator. So a graph keeps the handles that it uses alive, and graphs and communicators may
/// go out of scope in any order. It does not keep buffers alive, but `launch` throws
/// `argument_error` once a `device_buffer` that its calls use has been freed.
class graph {
 public:
  /// Makes an empty graph.
  graph() = default;

  /// Returns true unless the graph is empty.
  explicit operator bool() const noexcept { return contents_ != nullptr; }

  /// Replays the graph on the stream that was captured.
  ///
  /// The replay uses the captured addresses and counts, and reads the buffers and any
  /// `device_scalar` anew. All ranks replay their graphs in the same order. The call does not
  /// block, and cannot be grouped.
  void launch(std::source_location where = std::source_location::current()) const {
    launch(contents_ ? contents_->stream : nullptr, where);
  }

  /// Replays the graph on `stream`, which belongs to the same device.
  void launch(cudaStream_t stream,
              std::source_location where = std::source_location::current()) const {
    const detail::call call{.kind = detail::operation::graph_launch, .where = where};
    if (!contents_) detail::refuse_value("graph::launch", where, "the graph is empty");
    auto& first = *contents_->members.front().state;
    detail::require_no_batch(first, call);
    if (const auto* fork = first.scopes->find().fork; fork != nullptr && !fork->orders(stream)) {
      throw argument_error(first.message(call, fork->refusal()));
    }
    for (const auto& member : contents_->members) member.state->require_usable(call);
    if (const auto* freed = contents_->memory.find_freed()) {
      throw argument_error(first.message(call, *freed + " has been freed since it was captured"));
    }
    const detail::turn_scope turn(first, call);
    const detail::device_guard guard(contents_->device);
    // Recorded first, since the launch blocks if the queue is full.
    for (const auto& member : contents_->members) {
      detail::open_capture* const outer = member.state->scopes->find().capture;
      for (detail::call transfer : member.transfers) {
        transfer.where = where;
        if (outer != nullptr) outer->keep(*member.state, transfer);
        member.state->history.record(transfer, outer != nullptr);
      }
      if (!member.has_collective) continue;
      if (outer != nullptr) outer->keep(*member.state, call);
      member.state->history.record_replay(call, member.name);
    }
    const detail::activity_scope scope(first.progress, detail::activity::launching);
    for (const auto& member : contents_->members) {
      const detail::observation seen(*member.state, call, {}, {});
      static_cast<detail::nccl_state&>(*member.state).launching(stream);
    }
    if (const cudaError_t result = cudaGraphLaunch(native_handle(), stream);
        result != cudaSuccess) {
      throw backend_error(
          first.message(call, detail::describe_cuda_failure("cudaGraphLaunch", result)), result);
    }
    for (const auto& member : contents_->members) {
      auto& state = static_cast<detail::nccl_state&>(*member.state);
      state.note_stream(stream);
      if (state.tracks_calls()) state.track(stream, detail::call_edge::end);
    }
  }

  /// Returns CUDA's executable graph, or null if this is empty.
  [[nodiscard]] cudaGraphExec_t native_handle() const noexcept {
    return contents_ ? contents_->executable.get() : nullptr;
  }

 private:
  friend detail::access;

  using destroy = detail::destroy_on<cudaGraphExec_t, cudaGraphExecDestroy>;

  struct contents {
    std::vector<detail::graph_member> members;
    std::unique_ptr<CUgraphExec_st, destroy> executable;  // after the members, so destroyed first
    cudaStream_t stream;
    int device;
    detail::captured_memory memory{};
  };

  graph(detail::stream_capture& capture, cudaStream_t stream, int device,
        std::source_location where)
      : contents_(new contents{{}, {nullptr, destroy{device}}, stream, device}) {
    contents_->memory = detail::captured_memory(capture.uses);
    contents_->executable.reset(capture.instantiate());
    contents_->members = capture.keep_as_graph(where);
  }

  std::unique_ptr<contents> contents_;
};

/// Records what `body` enqueues on `comm.stream()`, and on streams that join it, without running
/// it.
///
/// All ranks capture the same calls. The legacy default stream cannot be captured, so use
/// `owned_stream` or `comm.on(stream)`. A call that blocks throws `argument_error` inside `body`,
/// and leaves the capture valid. An exception that leaves `body` ends the capture, and nothing of
/// it runs. The call cannot be grouped, though `body` may call `grouped`.
///
/// NCCL connects on first use, even during a capture, so call `warm_up` first.
template <class Comm, std::invocable Body>
[[nodiscard]] graph capture(const Comm& comm, Body&& body,
                            std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_on_gpu<Comm>) {
    const detail::call call{.kind = detail::operation::capture, .where = where};
    const detail::nccl_backend backend = detail::backend_of(comm, call.kind, where);
    auto& state = backend.state();
    state.require_usable(call);
    detail::require_no_batch(state, call);
    if (detail::as_nccl_reads(backend.stream()) == cudaStreamLegacy) {
      throw argument_error(state.message(
          call, "the default stream cannot be captured; use owned_stream or comm.on(stream)"));
    }
    const detail::device_guard guard(state.device);
    if (detail::is_capturing(backend.stream())) {
      throw argument_error(state.message(call, "the stream is already being captured"));
    }
    const auto no_suspension = state.roster->admit_capture(detail::this_thread.capture != nullptr);
    detail::stream_capture recording(state, backend.stream());
    std::forward<Body>(body)();
    return detail::with_context(state.message(call, ""), [&] {
      return detail::access::make<graph>(recording, backend.stream(), state.device, where);
    });
  } else {
    return {};
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
