// Small owners and checks over plain CUDA and NCCL calls.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <nccl.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace conformance {

using ints = std::vector<int>;

inline void ok(cudaError_t result) { REQUIRE(result == cudaSuccess); }

inline void ok(ncclResult_t result) {
  INFO((result == ncclSuccess ? "" : ncclGetLastError(nullptr)));
  REQUIRE(result == ncclSuccess);
}

/// For a call on a non-blocking communicator.
inline void accepted(ncclResult_t result) {
  if (result != ncclInProgress) ok(result);
}

inline int loaded_version() {
  int version = 0;
  ok(ncclGetVersion(&version));
  return version;
}

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  return ncclCommGetAsyncError(comm, &state) == ncclSuccess ? state : ncclInternalError;
}

/// The state once no call is in progress.
inline ncclResult_t settled(ncclComm_t comm) {
  while (state_of(comm) == ncclInProgress) std::this_thread::yield();
  return state_of(comm);
}

/// Whether `condition` goes on holding. A slow machine can only make this more likely.
template <class Condition>
bool stays(const Condition& condition) {
  for (int look = 0; look < 20; ++look) {
    if (!condition()) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

inline bool hangs(cudaStream_t on) {
  return stays([&] { return cudaStreamQuery(on) == cudaErrorNotReady; });
}

inline ncclConfig_t config_with(int blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking;
  return config;
}

inline ncclUniqueId new_id() {
  ncclUniqueId id;
  ok(ncclGetUniqueId(&id));
  return id;
}

struct pinned_down {
  pinned_down() = default;
  pinned_down(const pinned_down&) = delete;
  pinned_down& operator=(const pinned_down&) = delete;
};

class stream : pinned_down {
 public:
  explicit stream(unsigned flags = cudaStreamNonBlocking) {
    ok(cudaStreamCreateWithFlags(&handle_, flags));
  }
  ~stream() { cudaStreamDestroy(handle_); }
  operator cudaStream_t() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

class event : pinned_down {
 public:
  event() { ok(cudaEventCreate(&handle_)); }
  ~event() { cudaEventDestroy(handle_); }
  operator cudaEvent_t() const { return handle_; }

 private:
  cudaEvent_t handle_ = nullptr;
};

/// Device memory that starts with the given values.
template <class T = int>
class buffer : pinned_down {
 public:
  explicit buffer(const std::vector<T>& values) : size_(values.size()) {
    ok(cudaMalloc(&data_, bytes()));
    write(values);
  }
  buffer(std::initializer_list<T> values) : buffer(std::vector<T>(values)) {}
  // After a failure a kernel may be stuck, and cudaFree would wait for it.
  ~buffer() {
    if (std::uncaught_exceptions() == 0) cudaFree(data_);
  }
  operator T*() const { return data_; }

  std::size_t bytes() const { return size_ * sizeof(T); }

  void write(const std::vector<T>& values) {
    ok(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice));
    ok(cudaStreamSynchronize(cudaStreamLegacy));
  }

  /// The values after the work on `on`.
  std::vector<T> read(cudaStream_t on) const {
    std::vector<T> values(size_);
    ok(cudaMemcpyAsync(values.data(), data_, bytes(), cudaMemcpyDeviceToHost, on));
    ok(cudaStreamSynchronize(on));
    return values;
  }

  void copy_from(const buffer& source, cudaStream_t on) {
    ok(cudaMemcpyAsync(data_, source.data_, bytes(), cudaMemcpyDeviceToDevice, on));
  }

 private:
  T* data_ = nullptr;
  std::size_t size_;
};

/// Holds a stream up until it is opened.
class gate : pinned_down {
 public:
  explicit gate(cudaStream_t on) {
    ok(cudaLaunchHostFunc(
        on,
        [](void* state) {
          auto& phase = *static_cast<std::atomic<int>*>(state);
          while (phase == closed) std::this_thread::sleep_for(std::chrono::microseconds(50));
          phase = passed;
        },
        &phase_));
  }
  ~gate() { open(); }

  void open() {
    int expected = closed;
    phase_.compare_exchange_strong(expected, opened);
    while (phase_ != passed) std::this_thread::yield();
  }

 private:
  enum { closed, opened, passed };
  std::atomic<int> phase_ = closed;
};

/// Captures `body` and instantiates it.
template <class Body>
cudaGraphExec_t captured(cudaStream_t on, const Body& body) {
  ok(cudaStreamBeginCapture(on, cudaStreamCaptureModeThreadLocal));
  body();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ok(cudaStreamEndCapture(on, &graph));
  ok(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  ok(cudaGraphDestroy(graph));
  return executable;
}

inline ncclResult_t sum(const int* in, int* out, ncclComm_t comm, cudaStream_t on) {
  return ncclAllReduce(in, out, 1, ncclInt, ncclSum, comm, on);
}

}  // namespace conformance
