// The pools of stream-ordered memory. They keep nothing in reserve, so that every free is final.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <memory>
#include <set>

namespace sim {

struct memory_pool {
  cudaMemPool_t handle = nullptr;
  int device = 0;
  std::uint64_t capacity = UINT64_MAX;
  std::set<int> peers = {};  // the other devices that may use its memory
  std::uint64_t used = 0;
  std::uint64_t most_used = 0;
  std::uint64_t most_reserved = 0;
  std::uint64_t release_threshold = 0;
  std::map<cudaMemPoolAttr, int> reuse = {{cudaMemPoolReuseFollowEventDependencies, 1},
                                          {cudaMemPoolReuseAllowOpportunistic, 1},
                                          {cudaMemPoolReuseAllowInternalDependencies, 1}};
};
using pool_ptr = std::shared_ptr<memory_pool>;

pool_ptr find_pool(cudaMemPool_t handle);

/// The pool from which cudaMallocAsync takes a device's memory.
pool_ptr current_pool(int device);

}  // namespace sim
