#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <source_location>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// A communicator that a graph's calls use.
struct graph_member {
  std::shared_ptr<communicator_state> state;
  bool has_collective = false;       // all its ranks then replay, so a replay is a numbered call
  std::vector<call> transfers = {};  // recorded at each replay, with the replay's line
  graph_name name = {};
};

/// Captures a stream for a scope, and ends the capture however the scope is left.
class stream_capture final : open_capture {
 public:
  stream_capture(communicator_state& state, cudaStream_t stream) : stream_(stream) {
    // Thread-local, so that other threads may go on allocating meanwhile.
    check_cuda("cudaStreamBeginCapture",
               cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    add_member(state);
    open_capture* const self = this;
    outer_ = set_scope(&open_scopes::capture, self);
    shared_outer_ = state.scopes->enter(&open_scopes::capture, self);
  }

  stream_capture(const stream_capture&) = delete;
  stream_capture& operator=(const stream_capture&) = delete;

  ~stream_capture() {
    members_.front().state->scopes->leave(&open_scopes::capture, shared_outer_);
    set_scope(&open_scopes::capture, outer_);
    if (!has_ended_ && cudaStreamEndCapture(stream_, &graph_) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
    }
    if (graph_ != nullptr) static_cast<void>(cudaGraphDestroy(graph_));
    for (std::size_t at = 0; at < starts_.size(); ++at) {
      members_[at].state->history.end_capture(starts_[at], is_kept_);
    }
  }

  cudaGraphExec_t instantiate() {
    has_ended_ = true;
    check_cuda("cudaStreamEndCapture", cudaStreamEndCapture(stream_, &graph_));
    cudaGraphExec_t executable = nullptr;
    check_cuda("cudaGraphInstantiateWithFlags",
               cudaGraphInstantiateWithFlags(&executable, graph_, 0));
    return executable;
  }

  /// Unless this is called, the histories forget the captured calls.
  [[nodiscard]] std::vector<graph_member> keep_as_graph(std::source_location where) {
    is_kept_ = true;
    for (graph_member& member : members_) {
      if (member.has_collective) member.name = member.state->history.name_graph(where);
    }
    return members_;
  }

  using open_capture::uses;

 private:
  void keep(communicator_state& state, const call& c) override {
    auto member = members_.begin();
    while (member != members_.end() && member->state.get() != &state) ++member;
    if (member == members_.end()) member = add_member(state);
    member->has_collective = member->has_collective || !is_point_to_point(c.kind);
    if (is_point_to_point(c.kind)) member->transfers.push_back(c);
  }

  std::vector<graph_member>::iterator add_member(communicator_state& state) {
    members_.push_back({state.keep_open()});
    starts_.push_back(state.history.begin_capture());
    return members_.end() - 1;
  }

  cudaStream_t stream_;
  std::vector<graph_member> members_;
  std::vector<call_history::checkpoint> starts_;  // of each member
  open_capture* outer_ = nullptr;
  open_capture* shared_outer_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  bool has_ended_ = false;
  bool is_kept_ = false;
};

}  // namespace SPANCL_NAMESPACE::detail
