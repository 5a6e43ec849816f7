#pragma once

#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/device_roster.hpp>
#include <spancl/nccl/detail/entries.hpp>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

struct recorded_graph {
  /// A communicator that the calls use.
  struct member {
    std::shared_ptr<nccl_state> state;
    call_history::checkpoint start;
    bool has_collective = false;       // all its ranks then replay, so a replay is a numbered call
    std::vector<call> transfers = {};  // recorded at each replay, with the replay's line
    graph_name name = {};
  };

  cudaStream_t stream = nullptr;
  std::vector<member> members = {};  // first the one whose stream that is
  // After the members, so destroyed first.
  std::unique_ptr<CUgraphExec_st, destroy_on<cudaGraphExec_t, cudaGraphExecDestroy>> executable =
      {};
  // The `device_buffer`s that the calls use, each with its first use. They are not kept alive: a
  // replay on memory that has been replaced would still give stale results.
  std::map<std::weak_ptr<device_memory>, std::string, std::owner_less<>> buffers = {};
};

/// Captures a stream for a scope, and ends the capture however the scope is left.
class stream_capture final : open_capture {
 public:
  stream_capture(nccl_state& state, recorded_graph& made) : made_(made) {
    // Thread-local, so that other threads may go on allocating meanwhile.
    check_cuda("cudaStreamBeginCapture",
               cudaStreamBeginCapture(made.stream, cudaStreamCaptureModeThreadLocal));
    member_for(state);
    open_capture* const self = this;
    outer_ = set_scope(&open_scopes::capture, self);
    shared_outer_ = state.scopes->enter(&open_scopes::capture, self);
  }

  stream_capture(const stream_capture&) = delete;
  stream_capture& operator=(const stream_capture&) = delete;

  /// Unless `instantiate` has succeeded, the histories forget the captured calls.
  ~stream_capture() {
    made_.members.front().state->scopes->leave(&open_scopes::capture, shared_outer_);
    set_scope(&open_scopes::capture, outer_);
    if (!has_ended_ && cudaStreamEndCapture(made_.stream, &graph_) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
    }
    if (graph_ != nullptr) static_cast<void>(cudaGraphDestroy(graph_));
    for (const auto& one : made_.members)
      one.state->history.end_capture(one.start, made_.executable != nullptr);
  }

  void instantiate(std::source_location where) {
    for (const buffer_use& use : uses) {
      for (const bool writes : {false, true}) {
        const byte_range side = writes ? use.out : use.in;
        const auto memory = side.empty() ? nullptr : device_memory::holding(side.begin);
        if (memory) made_.buffers.emplace(memory, use.describe(writes));
      }
    }
    has_ended_ = true;
    check_cuda("cudaStreamEndCapture", cudaStreamEndCapture(made_.stream, &graph_));
    cudaGraphExec_t executable = nullptr;
    check_cuda("cudaGraphInstantiateWithFlags",
               cudaGraphInstantiateWithFlags(&executable, graph_, 0));
    made_.executable = {executable, {made_.members.front().state->device}};
    for (auto& one : made_.members) {
      if (one.has_collective) one.name = one.state->history.name_graph(where);
    }
  }

 private:
  void keep(communicator_state& state, const call& c) override {
    recorded_graph::member& one = member_for(state);
    one.has_collective = one.has_collective || !is_point_to_point(c.kind);
    if (is_point_to_point(c.kind)) one.transfers.push_back(c);
  }

  recorded_graph::member& member_for(communicator_state& state) {
    for (auto& one : made_.members) {
      if (one.state.get() == &state) return one;
    }
    made_.members.push_back(
        {std::static_pointer_cast<nccl_state>(state.keep_open()), state.history.begin_capture()});
    return made_.members.back();
  }

  recorded_graph& made_;
  open_capture* outer_ = nullptr;
  open_capture* shared_outer_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  bool has_ended_ = false;
};

void delete_graph::operator()(recorded_graph* done) const noexcept { delete done; }

graph_pointer capture_graph(const nccl_backend& b, const call& c, function_ref<void()> body) {
  nccl_state& state = b.state();
  state.require_usable(c);
  require_no_batch(state, c);
  if (as_nccl_reads(b.stream()) == cudaStreamLegacy) {
    throw argument_error(state.message(
        c, "the default stream cannot be captured; use owned_stream or comm.on(stream)"));
  }
  const device_guard guard(state.device);
  if (is_capturing(b.stream()))
    throw argument_error(state.message(c, "the stream is already being captured"));
  const auto no_suspension = state.roster.admit_capture(this_thread.capture != nullptr);
  graph_pointer made(new recorded_graph{b.stream()});
  stream_capture recording(state, *made);
  body();
  with_context(state.message(c, ""), [&] { recording.instantiate(c.where); });
  return made;
}

cudaGraphExec_t executable_of(const recorded_graph& graph) noexcept {
  return graph.executable.get();
}

void launch_graph(const graph_pointer& graph, std::optional<cudaStream_t> given,
                  std::source_location where) {
  if (!graph) refuse_value("graph::launch", where, "the graph is empty");
  const call c{.kind = operation::graph_launch, .where = where};
  cudaStream_t stream = given.value_or(graph->stream);
  nccl_state& first = *graph->members.front().state;
  require_no_batch(first, c);
  if (const open_fork* fork = first.scopes->find().fork; fork != nullptr && !fork->orders(stream))
    throw argument_error(first.message(c, fork->refusal()));
  for (const auto& one : graph->members) one.state->require_usable(c);
  for (const auto& [memory, use] : graph->buffers) {
    if (memory.expired())
      throw argument_error(first.message(c, use + " has been freed since it was captured"));
  }
  const turn_scope turn(first, c);
  const device_guard guard(first.device);
  // Recorded first, since the launch blocks if the queue is full.
  for (const auto& one : graph->members) {
    open_capture* const outer = one.state->scopes->find().capture;
    for (call transfer : one.transfers) {
      transfer.where = where;
      if (outer != nullptr) outer->keep(*one.state, transfer);
      one.state->history.record(transfer, outer != nullptr);
    }
    if (!one.has_collective) continue;
    if (outer != nullptr) outer->keep(*one.state, c);
    one.state->history.record_replay(c, one.name);
  }
  const activity_scope scope(first.progress, activity::launching);
  for (const auto& one : graph->members) {
    const observation seen(*one.state, c, {}, {});
    one.state->launching(stream);
  }
  if (const cudaError_t result = cudaGraphLaunch(graph->executable.get(), stream);
      result != cudaSuccess)
    throw backend_error(first.message(c, describe_cuda_failure("cudaGraphLaunch", result)), result);
  for (const auto& one : graph->members) {
    one.state->note_stream(stream);
    one.state->launched(stream);
  }
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
