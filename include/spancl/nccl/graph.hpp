#pragma once

#include <spancl/nccl/communicator.hpp>

#include <cuda_runtime_api.h>

#include <concepts>
#include <source_location>
#include <utility>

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
    detail::launch_graph(contents_, {}, where);
  }

  /// Replays the graph on `stream`, which belongs to the same device.
  void launch(cudaStream_t stream,
              std::source_location where = std::source_location::current()) const {
    detail::launch_graph(contents_, stream, where);
  }

  /// Returns CUDA's executable graph, or null if this is empty.
  [[nodiscard]] cudaGraphExec_t native_handle() const noexcept {
    return contents_ ? detail::executable_of(*contents_) : nullptr;
  }

 private:
  friend detail::access;

  explicit graph(detail::graph_pointer contents) : contents_(std::move(contents)) {}

  detail::graph_pointer contents_;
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
    return detail::access::make<graph>(detail::capture_graph(
        detail::backend_of(comm, call.kind, where), call, [&] { std::forward<Body>(body)(); }));
  } else {
    return {};
  }
}

}  // namespace SPANCL_NCCL_NAMESPACE
