#pragma once

// What the portable tests need to know about the GPU backend.

#include <spancl/spancl.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <vector>

namespace fixture {

using communicator = spancl::communicator<>;
using half = __half;
using bfloat16 = __nv_bfloat16;

template <class T>
using buffer = spancl::device_buffer<T>;

template <class T>
std::vector<T> to_host(const buffer<T>& data) {
  return data.to_host();
}

inline communicator start(const spancl::options& options) { return spancl::connect(options); }
inline communicator another_world(const spancl::options& options) { return start(options); }
inline void finish() {}

/// The older of the header and the loaded library.
inline int nccl_version() {
  int loaded = 0;
  ncclGetVersion(&loaded);
  return loaded < NCCL_VERSION_CODE ? loaded : NCCL_VERSION_CODE;
}

/// NCCL reduces FP8 from 2.24, and on sm_90 or later.
inline bool reduces_float8(const communicator& comm) {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, comm.device());
  return nccl_version() >= NCCL_VERSION(2, 24, 0) && major >= 9;
}

inline std::vector<spancl::collective> native_collectives() {
  using enum spancl::collective;
  std::vector native{all_reduce, reduce, broadcast, all_gather, reduce_scatter, send, recv};
  if (nccl_version() >= NCCL_VERSION(2, 28, 0)) {
    native.insert(native.end(), {gather, scatter, all_to_all});
  }
  return native;
}

}  // namespace fixture
