// Streams, which hand work to the scheduler or, during a capture, to a graph.
#pragma once

#include "cuda/device.hpp"
#include "runtime/scheduler.hpp"

#include <cstdint>

namespace sim {

struct graph {
  struct step {
    work what;
    std::vector<std::size_t> after;  // earlier steps
  };
  std::vector<step> steps;
  std::vector<const void*> allocations;
};

struct stream;
using stream_ptr = std::shared_ptr<stream>;

struct capture {
  std::uint64_t id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::uint64_t thread = 0;
  std::vector<stream_ptr> streams;  // the origin first; none once the capture has ended
  graph body;
  bool invalidated = false;
};
using capture_ptr = std::shared_ptr<capture>;

/// A point in a stream: a node, or steps of a capture.
struct position {
  node_ptr last;
  capture_ptr capturing;
  std::vector<std::size_t> frontier;
};

struct stream : position {
  int device = 0;
  unsigned flags = cudaStreamDefault;
  int priority = 0;
  bool legacy = false;
  std::uint64_t id = 0;
  cudaStream_t handle = nullptr;

  [[nodiscard]] stream_name name() const { return {handle, id, device}; }

  /// Whether it synchronises with its device's legacy default stream.
  [[nodiscard]] bool blocking() const { return (flags & cudaStreamNonBlocking) == 0; }
};

cudaStream_t create_stream(unsigned flags, int priority);
void destroy_stream(cudaStream_t handle);

/// The stream behind a handle. The default streams are those of `device` and the calling thread.
stream_ptr find_stream(cudaStream_t handle, int device = current_device());

/// What a handle means in a program compiled with `--default-stream per-thread`.
inline cudaStream_t per_thread(cudaStream_t handle) {
  return handle == nullptr ? cudaStreamPerThread : handle;
}

/// Throws if no work may be put on `target`, because of its own capture or another stream's.
void require_usable(const stream& target);

void enqueue(const stream_ptr& target, work what);

/// As `enqueue`, but after all work so far on `devices`, and before all their later work.
void enqueue_across(const stream_ptr& target, work what, const std::set<int>& devices);

/// Records the point that `source` has reached.
position mark(const stream_ptr& source);

/// Makes later work on `target` wait for `point`.
void wait_for(const stream_ptr& target, const position& point);

/// What synchronising with `target` waits for.
std::vector<node_ptr> outstanding(const stream& target);

/// Waits for everything enqueued on a device so far.
void finish_device(int device);

/// The captures in progress.
std::vector<capture_ptr>& captures();

/// Invalidates a capture and throws `code`.
[[noreturn]] void violate(capture& broken, cudaError_t code);

/// The capture that bars the use of `target`, if that is a legacy default stream.
capture_ptr capture_barring(const stream& target);

/// For the calls that a capture's mode forbids, such as cudaMalloc.
void forbid_while_capturing();

/// For the calls that would wait for a capturing stream in any mode.
void forbid_while_device_captures(int device);

}  // namespace sim
