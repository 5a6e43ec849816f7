#pragma once

#include <spancl/collectives/detail/argument_rules.hpp>
#include <spancl/core/detail/deferred.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/detail/state/open_batch.hpp>
#include <spancl/nccl/communicator.hpp>

#include <cuda_runtime_api.h>

#include <concepts>
#include <source_location>
#include <utility>
#include <vector>

namespace spancl::inline v1 {
namespace detail {

/// A communicator that a graph's calls use.
struct graph_member {
  std::shared_ptr<communicator_state> state;
  bool has_collective = false;  // all its ranks then replay, so a replay is a numbered call
};

/// Captures a stream for a scope, and ends the capture however the scope is left.
template <class = deferred>
class basic_stream_capture final : open_capture {
 public:
  basic_stream_capture(communicator_state& state, cudaStream_t stream) : stream_(stream) {
    members_.push_back({state.shared_from_this()});
    // Thread-local, so that other threads may go on allocating meanwhile.
    check("cudaStreamBeginCapture",
          cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    outer_ = std::exchange(this_thread.capture, static_cast<open_capture*>(this));
    ++this_thread.needs_care;
  }

  basic_stream_capture(const basic_stream_capture&) = delete;
  basic_stream_capture(basic_stream_capture&&) = delete;
  basic_stream_capture& operator=(const basic_stream_capture&) = delete;
  basic_stream_capture& operator=(basic_stream_capture&&) = delete;

  ~basic_stream_capture() {
    this_thread.capture = outer_;
    --this_thread.needs_care;
    if (!has_ended_ && cudaStreamEndCapture(stream_, &graph_) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
    }
    if (graph_ != nullptr) static_cast<void>(cudaGraphDestroy(graph_));
  }

  cudaGraphExec_t instantiate() {
    has_ended_ = true;
    check("cudaStreamEndCapture", cudaStreamEndCapture(stream_, &graph_));
    cudaGraphExec_t executable = nullptr;
    check("cudaGraphInstantiateWithFlags", cudaGraphInstantiateWithFlags(&executable, graph_, 0));
    return executable;
  }

  [[nodiscard]] const std::vector<graph_member>& members() const { return members_; }

 private:
  void keep(communicator_state& state, const call& c) override {
    auto member = members_.begin();
    while (member != members_.end() && member->state.get() != &state) ++member;
    if (member == members_.end()) member = members_.insert(member, {state.shared_from_this()});
    member->has_collective = member->has_collective || !is_point_to_point(c.kind);
  }

  cudaStream_t stream_;
  std::vector<graph_member> members_;
  open_capture* outer_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  bool has_ended_ = false;
};
using stream_capture = basic_stream_capture<>;

/// The class behind `spancl::graph`.
template <class = deferred>
class basic_graph {
 public:
  /// An empty graph.
  basic_graph() = default;

  /// True unless it is empty.
  explicit operator bool() const noexcept { return contents_ != nullptr; }

  /// Replays on the stream that was captured, with the same addresses and counts. All ranks replay
  /// their graphs in the same order. Does not block; cannot be grouped.
  void launch(std::source_location where = std::source_location::current()) const {
    launch(contents_ ? contents_->stream : nullptr, where);
  }

  /// The same, on another stream of that device.
  void launch(cudaStream_t stream,
              std::source_location where = std::source_location::current()) const {
    const call call{.kind = operation::graph_launch, .where = where};
    if (!contents_) refuse_value("graph::launch", where, "the graph is empty");
    const auto& first = *contents_->members.front().state;
    require_ungrouped(first, call);
    for (const auto& member : contents_->members) member.state->require_usable(call);
    const device_guard guard(contents_->device);
    if (const cudaError_t result = cudaGraphLaunch(native_handle(), stream);
        result != cudaSuccess) {
      throw backend_error(first.message(call, describe_failure("cudaGraphLaunch", result)), result);
    }
    for (const auto& member : contents_->members) {
      if (member.has_collective) member.state->history.record(call);
    }
  }

  /// CUDA's executable graph; null if empty.
  [[nodiscard]] cudaGraphExec_t native_handle() const noexcept {
    return contents_ ? contents_->executable.get() : nullptr;
  }

 private:
  friend access;

  struct destroy {
    void operator()(cudaGraphExec_t done) const { static_cast<void>(cudaGraphExecDestroy(done)); }
  };

  struct contents {
    std::vector<graph_member> members;
    std::unique_ptr<CUgraphExec_st, destroy> executable;  // after the members, so destroyed first
    cudaStream_t stream;
    int device;
  };

  basic_graph(stream_capture& capture, cudaStream_t stream, int device)
      : contents_(new contents{capture.members(), nullptr, stream, device}) {
    contents_->executable.reset(capture.instantiate());
  }

  std::unique_ptr<contents> contents_;
};

}  // namespace detail

/// A captured sequence of calls and kernels. Move-only; may be empty.
///
/// NCCL's teardown waits for every graph that captured a communicator, so this keeps the handles
/// that it uses alive, and they may go out of scope in any order. It does not keep buffers alive.
using graph = detail::basic_graph<>;

/// Captures what `body` enqueues on `comm.stream()`, and on streams that join it, without running
/// it. All ranks capture the same calls. The stream cannot be the legacy default stream.
///
/// NCCL connects on first use, even during capture: `warm_up` first.
template <class Comm, std::invocable Body>
[[nodiscard]] graph capture(const Comm& comm, Body&& body,
                            std::source_location where = std::source_location::current()) {
  const detail::call call{.kind = detail::operation::capture, .where = where};
  const detail::nccl_backend backend = detail::backend_of(comm, call.kind, where);
  auto& state = backend.state();
  state.require_usable(call);
  detail::require_ungrouped(state, call);
  if (detail::as_nccl_reads(backend.stream()) == cudaStreamLegacy) {
    throw argument_error(state.message(
        call, "the default stream cannot be captured; use owned_stream or comm.on(stream)"));
  }
  if (detail::is_capturing(backend.stream())) {
    throw argument_error(state.message(call, "the stream is already being captured"));
  }
  const detail::device_guard guard(state.device);
  detail::stream_capture recording(state, backend.stream());
  std::forward<Body>(body)();
  return detail::with_context(state.message(call, ""), [&] {
    return detail::access::make<graph>(recording, backend.stream(), state.device);
  });
}

}  // namespace spancl::inline v1
