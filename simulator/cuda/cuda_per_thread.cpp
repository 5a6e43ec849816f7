// The names that a program compiled with `--default-stream per-thread` calls.
#include "cuda/stream.hpp"

#include <cuda_runtime_api.h>

#include <cstddef>

namespace sim {

extern "C" {

cudaError_t cudaStreamGetDevice(cudaStream_t, int*);  // declared from CUDA 12.8

cudaError_t cudaStreamGetFlags_ptsz(cudaStream_t on, unsigned* flags) {
  return cudaStreamGetFlags(per_thread(on), flags);
}

cudaError_t cudaStreamGetPriority_ptsz(cudaStream_t on, int* priority) {
  return cudaStreamGetPriority(per_thread(on), priority);
}

cudaError_t cudaStreamGetDevice_ptsz(cudaStream_t on, int* device) {
  return cudaStreamGetDevice(per_thread(on), device);
}

cudaError_t cudaStreamGetId_ptsz(cudaStream_t on, unsigned long long* id) {
  return cudaStreamGetId(per_thread(on), id);
}

cudaError_t cudaStreamSynchronize_ptsz(cudaStream_t on) {
  return cudaStreamSynchronize(per_thread(on));
}

cudaError_t cudaStreamQuery_ptsz(cudaStream_t on) { return cudaStreamQuery(per_thread(on)); }

cudaError_t cudaStreamWaitEvent_ptsz(cudaStream_t on, cudaEvent_t event, unsigned flags) {
  return cudaStreamWaitEvent(per_thread(on), event, flags);
}

cudaError_t cudaEventRecord_ptsz(cudaEvent_t event, cudaStream_t on) {
  return cudaEventRecord(event, per_thread(on));
}

cudaError_t cudaEventRecordWithFlags_ptsz(cudaEvent_t event, cudaStream_t on, unsigned flags) {
  return cudaEventRecordWithFlags(event, per_thread(on), flags);
}

cudaError_t cudaLaunchHostFunc_ptsz(cudaStream_t on, cudaHostFn_t function, void* argument) {
  return cudaLaunchHostFunc(per_thread(on), function, argument);
}

cudaError_t cudaMallocAsync_ptsz(void** address, std::size_t size, cudaStream_t on) {
  return cudaMallocAsync(address, size, per_thread(on));
}

cudaError_t cudaMallocFromPoolAsync_ptsz(void** address, std::size_t size, cudaMemPool_t pool,
                                         cudaStream_t on) {
  return cudaMallocFromPoolAsync(address, size, pool, per_thread(on));
}

cudaError_t cudaFreeAsync_ptsz(void* address, cudaStream_t on) {
  return cudaFreeAsync(address, per_thread(on));
}

cudaError_t cudaMemcpyAsync_ptsz(void* to, const void* from, std::size_t size, cudaMemcpyKind kind,
                                 cudaStream_t on) {
  return cudaMemcpyAsync(to, from, size, kind, per_thread(on));
}

cudaError_t cudaMemcpy2DAsync_ptsz(void* to, std::size_t to_pitch, const void* from,
                                   std::size_t from_pitch, std::size_t width, std::size_t height,
                                   cudaMemcpyKind kind, cudaStream_t on) {
  return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, per_thread(on));
}

cudaError_t cudaMemsetAsync_ptsz(void* address, int value, std::size_t size, cudaStream_t on) {
  return cudaMemsetAsync(address, value, size, per_thread(on));
}

cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t on, cudaStreamCaptureMode mode) {
  return cudaStreamBeginCapture(per_thread(on), mode);
}

cudaError_t cudaStreamEndCapture_ptsz(cudaStream_t on, cudaGraph_t* result) {
  return cudaStreamEndCapture(per_thread(on), result);
}

cudaError_t cudaStreamIsCapturing_ptsz(cudaStream_t on, cudaStreamCaptureStatus* status) {
  return cudaStreamIsCapturing(per_thread(on), status);
}

#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo_ptsz(cudaStream_t on, cudaStreamCaptureStatus* status,
                                          unsigned long long* id, cudaGraph_t* partial,
                                          const cudaGraphNode_t** dependencies,
                                          const cudaGraphEdgeData** edges, std::size_t* count) {
  return cudaStreamGetCaptureInfo(per_thread(on), status, id, partial, dependencies, edges, count);
}
#else
cudaError_t cudaStreamGetCaptureInfo_v2_ptsz(cudaStream_t on, cudaStreamCaptureStatus* status,
                                             unsigned long long* id, cudaGraph_t* partial,
                                             const cudaGraphNode_t** dependencies,
                                             std::size_t* count) {
  return cudaStreamGetCaptureInfo(per_thread(on), status, id, partial, dependencies, count);
}
#endif

cudaError_t cudaGraphLaunch_ptsz(cudaGraphExec_t handle, cudaStream_t on) {
  return cudaGraphLaunch(handle, per_thread(on));
}

}  // extern "C"
}  // namespace sim
