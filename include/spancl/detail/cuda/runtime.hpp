#pragma once

#include <spancl/core/detail/output.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/detail/cuda/driver.hpp>

#include <cuda_runtime_api.h>

#include <exception>
#include <memory>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// "cudaMalloc failed: out of memory (cudaErrorMemoryAllocation)". Clears the thread's last error,
/// which the caller's next kernel launch would otherwise be blamed for.
[[gnu::cold, gnu::noinline]] inline std::string describe_cuda_failure(const char* function,
                                                                      cudaError_t result) {
  static_cast<void>(cudaGetLastError());
  return concat(function, " failed: ", cudaGetErrorString(result), " (", cudaGetErrorName(result),
                ")");
}

inline void check_cuda(const char* function, cudaError_t result) {
  if (result != cudaSuccess) throw backend_error(describe_cuda_failure(function, result), result);
}

inline int current_device() {
  int device = 0;
  check_cuda("cudaGetDevice", cudaGetDevice(&device));
  return device;
}

/// NCCL reads stream 0 as the legacy stream, even in code compiled for per-thread default streams.
inline cudaStream_t as_nccl_reads(cudaStream_t stream) {
  return stream == nullptr ? cudaStreamLegacy : stream;
}

/// Makes a device current for a scope.
class device_guard {
 public:
  static constexpr int leave_alone = -1;

  explicit device_guard(int device) {
    if (device == leave_alone) return;
    const int current = current_device();
    if (current == device) return;
    check_cuda("cudaSetDevice", cudaSetDevice(device));
    previous_ = current;
  }

  device_guard(const device_guard&) = delete;
  device_guard& operator=(const device_guard&) = delete;

  ~device_guard() {
    // A thread that never chose a device reports 0, and going back would make a context there.
    if (previous_ == leave_alone || (previous_ == 0 && !has_context(0))) return;
    static_cast<void>(cudaSetDevice(previous_));
  }

 private:
  int previous_ = leave_alone;
};

/// Deletes one of CUDA's objects on any thread, without making a context on that thread's device.
template <class Handle, cudaError_t (*Destroy)(Handle)>
struct destroy_on {
  int device = device_guard::leave_alone;

  void operator()(Handle done) const noexcept {
    try {
      const device_guard guard(device);
      static_cast<void>(Destroy(done));
    } catch (const std::exception&) {  // the runtime has gone, and the object with it
    }
  }
};

/// Lets this thread allocate and query without invalidating a capture on some other stream.
class capture_exemption {
 public:
  capture_exemption() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  capture_exemption(const capture_exemption&) = delete;
  capture_exemption& operator=(const capture_exemption&) = delete;
  ~capture_exemption() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// A stream, and a share in it if the library made it.
using stream_share = std::shared_ptr<CUstream_st>;

inline stream_share create_stream(int device, bool is_high_priority) {
  const device_guard guard(device);
  int lowest = 0;
  int highest = 0;
  check_cuda("cudaDeviceGetStreamPriorityRange",
             cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  cudaStream_t stream = nullptr;
  // Non-blocking, or capturing it would make the legacy stream unusable meanwhile.
  check_cuda(
      "cudaStreamCreateWithPriority",
      cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, is_high_priority ? highest : 0));
  return {stream, destroy_on<cudaStream_t, cudaStreamDestroy>{device}};
}

/// True if waiting for `stream` would break a capture. Asking breaks none.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = cudaStreamIsCapturing(as_nccl_reads(stream), &status);
  if (result == cudaErrorStreamCaptureImplicit) {
    static_cast<void>(cudaGetLastError());
    return true;
  }
  check_cuda("cudaStreamIsCapturing", result);
  return status != cudaStreamCaptureStatusNone;
}

/// For destructors, which have no other way to tell. With `is_watched`, it leaves out the lines
/// after the first: they hold the finding, which the watchdog prints once for the whole job.
template <class Action>
void report_instead_of_throwing(Action action, bool is_watched = false) noexcept {
  try {
    action();
  } catch (const std::exception& failure) {
    // At exit the CUDA runtime may have gone first, and the process is about to free it all.
    if (int device = 0; cudaGetDevice(&device) == cudaErrorCudartUnloading) return;
    print_report({failure.what(), std::strcspn(failure.what(), is_watched ? "\n" : "")});
  }
}

}  // namespace SPANCL_NAMESPACE::detail
