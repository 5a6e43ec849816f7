#pragma once

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <cuda_runtime_api.h>

#include <string>

namespace spancl::inline v1::detail {

/// "cudaMalloc failed: out of memory (cudaErrorMemoryAllocation)". Clears the thread's last error,
/// which the caller's next kernel launch would otherwise be blamed for.
[[gnu::cold, gnu::noinline]] inline std::string describe_failure(const char* function,
                                                                 cudaError_t result) {
  static_cast<void>(cudaGetLastError());
  return concat(function, " failed: ", cudaGetErrorString(result), " (", cudaGetErrorName(result),
                ")");
}

inline void check(const char* function, cudaError_t result) {
  if (result != cudaSuccess) throw backend_error(describe_failure(function, result), result);
}

inline int current_device() {
  int device = 0;
  check("cudaGetDevice", cudaGetDevice(&device));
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
    check("cudaSetDevice", cudaSetDevice(device));
    previous_ = current;
  }

  device_guard(const device_guard&) = delete;
  device_guard(device_guard&&) = delete;
  device_guard& operator=(const device_guard&) = delete;
  device_guard& operator=(device_guard&&) = delete;

  ~device_guard() {
    if (previous_ != leave_alone) static_cast<void>(cudaSetDevice(previous_));
  }

 private:
  int previous_ = leave_alone;
};

/// Lets this thread allocate and query without invalidating a capture on some other stream.
class capture_exemption {
 public:
  capture_exemption() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  capture_exemption(const capture_exemption&) = delete;
  capture_exemption(capture_exemption&&) = delete;
  capture_exemption& operator=(const capture_exemption&) = delete;
  capture_exemption& operator=(capture_exemption&&) = delete;
  ~capture_exemption() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// True if waiting for `stream` would break a capture. Asking breaks none.
inline bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = cudaStreamIsCapturing(as_nccl_reads(stream), &status);
  if (result == cudaErrorStreamCaptureImplicit) {
    static_cast<void>(cudaGetLastError());
    return true;
  }
  check("cudaStreamIsCapturing", result);
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace spancl::inline v1::detail
