// Entry points for stream capture and graphs.
#include "cuda/memory.hpp"
#include "cuda/stream.hpp"
#include "runtime/process.hpp"

#include <algorithm>

namespace sim {
namespace {

struct executable {
  graph body;
  bool frees_on_launch;
  node_ptr last_launch;
};
using graph_table = handle_table<cudaGraph_t, graph>;
using executable_table = handle_table<cudaGraphExec_t, executable>;

std::shared_ptr<graph> find_graph(cudaGraph_t handle) {
  require(handle != nullptr);
  return immortal<graph_table>().at(handle, "graph");
}

std::shared_ptr<executable> find_executable(cudaGraphExec_t handle) {
  require(handle != nullptr);
  return immortal<executable_table>().at(handle, "executable graph");
}

// Whether the origin stream has waited for every step.
bool is_joined(const graph& body, const std::vector<std::size_t>& frontier) {
  std::vector<bool> awaited(body.steps.size());
  for (const std::size_t step : frontier) awaited[step] = true;
  for (std::size_t step = awaited.size(); step-- > 0;) {
    if (!awaited[step]) return false;
    for (const std::size_t before : body.steps[step].after) awaited[before] = true;
  }
  return true;
}

cudaStreamCaptureStatus capture_status(const stream& target) {
  require(!capture_barring(target), cudaErrorStreamCaptureImplicit);
  if (!target.capturing) return cudaStreamCaptureStatusNone;
  return target.capturing->invalidated ? cudaStreamCaptureStatusInvalidated
                                       : cudaStreamCaptureStatusActive;
}

cudaError_t instantiate(cudaGraphExec_t* handle, cudaGraph_t source, unsigned long long flags) {
  return cuda_call([&] {
    require(handle != nullptr);
    const bool frees = (flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0;
    *handle = immortal<executable_table>().add(
        std::make_shared<executable>(executable{*find_graph(source), frees, nullptr}));
  });
}

void replay(executable& launched, const stream_ptr& target) {
  if (target->capturing) die("cudaGraphLaunch is not simulated on a capturing stream");
  for (const void* address : launched.body.allocations) {
    const allocation* block = find_allocation(address);
    const bool still_allocated = launched.last_launch && block != nullptr && !block->free_enqueued;
    require(!still_allocated || launched.frees_on_launch);
  }
  const node_ptr start = submit({}, {mark(target).last, launched.last_launch});
  std::vector<node_ptr> nodes;
  for (const graph::step& step : launched.body.steps) {
    std::vector<node_ptr> after{start};
    for (const std::size_t before : step.after) after.push_back(nodes[before]);
    work copy = step.what;
    copy.place = {.stream = target->name(), .captured_on = step.what.place.stream};
    nodes.push_back(submit(std::move(copy), std::move(after)));
  }
  nodes.push_back(start);
  launched.last_launch = submit({}, std::move(nodes));
  wait_for(target, {launched.last_launch, nullptr, {}});
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return cuda_call([&] {
    const stream_ptr origin = find_stream(handle);
    require(!origin->legacy, cudaErrorStreamCaptureUnsupported);
    require(!origin->capturing, cudaErrorIllegalState);
    static std::uint64_t last_id = 0;
    origin->capturing =
        std::make_shared<capture>(capture{++last_id, mode, this_thread(), {origin}, {}, false});
    captures().push_back(origin->capturing);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* result) {
  return cuda_call([&] {
    const stream_ptr origin = find_stream(handle);
    const capture_ptr ended = origin->capturing;
    if (result != nullptr) *result = nullptr;
    require(ended != nullptr, cudaErrorIllegalState);
    if (ended->streams.front() != origin) violate(*ended, cudaErrorStreamCaptureUnmatched);
    if (ended->mode != cudaStreamCaptureModeRelaxed && ended->thread != this_thread()) {
      violate(*ended, cudaErrorStreamCaptureWrongThread);
    }
    auto body = std::make_shared<graph>(std::exchange(ended->body, {}));
    const bool joined = is_joined(*body, origin->frontier);
    for (const stream_ptr& member : std::exchange(ended->streams, {})) {
      member->capturing = nullptr;
      member->frontier.clear();
    }
    std::erase(captures(), ended);
    require(!ended->invalidated, cudaErrorStreamCaptureInvalidated);
    require(joined, cudaErrorStreamCaptureUnjoined);
    if (result != nullptr) *result = immortal<graph_table>().add(std::move(body));
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cuda_call([&] {
    require(status != nullptr);
    *status = capture_status(*find_stream(handle));
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* partial,
                                     const cudaGraphNode_t** dependencies,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     std::size_t* count) {
  return cuda_call([&] {
    if (partial != nullptr || dependencies != nullptr || count != nullptr) {
      die("cudaStreamGetCaptureInfo is simulated for the status and the id only");
    }
    require(status != nullptr);
    const stream_ptr target = find_stream(handle);
    *status = capture_status(*target);
    if (id != nullptr && target->capturing) *id = target->capturing->id;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return cuda_call([&] {
    require(mode != nullptr);
    std::swap(*mode, this_cuda_thread().capture_mode);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* handle, cudaGraph_t source,
                                 unsigned long long flags) {
  return instantiate(handle, source, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* handle, cudaGraph_t source,
                                          unsigned long long flags) {
  return instantiate(handle, source, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t on) {
  return cuda_call([&] { replay(*find_executable(handle), find_stream(on)); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t handle) {
  return cuda_call([&] {
    find_graph(handle);
    immortal<graph_table>().erase(handle);
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
  return cuda_call([&] {
    find_executable(handle);
    immortal<executable_table>().erase(handle);
  });
}

}  // extern "C"
}  // namespace sim
