// Data parallelism: each layer's gradients are averaged while the backward pass goes on.

#include <spancl/spancl.hpp>

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <span>
#include <vector>

namespace {

constexpr unsigned layers = 6;
constexpr unsigned bucket = 4096;
constexpr unsigned block = 256;
constexpr float learning_rate = 0.25F;

/// What this rank's batch would have weight `i` be.
__host__ __device__ float target(int rank, int step, unsigned i) {
  return static_cast<float>((i + step + (3 * rank)) % 11);
}

/// One layer's gradients of half the squared error.
__global__ void backward(const float* weights, unsigned layer, int rank, int step, float* grads) {
  const unsigned i = (layer * bucket) + (blockIdx.x * block) + threadIdx.x;
  grads[i] = weights[i] - target(rank, step, i);
}

__global__ void descend(const float* grads, float* weights) {
  const unsigned i = (blockIdx.x * block) + threadIdx.x;
  weights[i] -= learning_rate * grads[i];
}

float expected_weight(int ranks, int steps, unsigned i) {
  float weight = 0;
  for (int step = 0; step < steps; ++step) {
    float sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += weight - target(rank, step, i);
    weight -= learning_rate * sum / static_cast<float>(ranks);
  }
  return weight;
}

}  // namespace

int main() try {
  // A high priority lets communication start as soon as a thread block of the compute ends.
  const spancl::config_table table{{"dp", {.is_high_priority_stream = true}}};
  const auto dp = spancl::connect({.name = "dp"}, spancl::owned_stream{}, table);
  cudaStream_t compute = cudaStreamPerThread;

  spancl::device_buffer<float> weights{std::vector<float>(layers * bucket)};
  spancl::device_buffer<float> grads(layers * bucket);
  spancl::warm_up(dp, {bucket * sizeof(float)});

  constexpr int steps = 3;
  spancl::overlapped averaging = spancl::overlap(dp, compute);
  for (int step = 0; step < steps; ++step) {
    for (unsigned layer = layers; layer-- > 0;) {
      backward<<<bucket / block, block, 0, compute>>>(weights.data(), layer, dp.rank(), step,
                                                      grads.data());
      const std::span<float> ready = grads.subspan(layer * bucket, bucket);
      averaging.fork([&] { spancl::all_reduce(dp, ready, spancl::avg); });  // after that kernel
    }
    averaging.join();  // the optimiser waits for all buckets; the host does not
    descend<<<layers * bucket / block, block, 0, compute>>>(grads.data(), weights.data());
  }

  const std::vector<float> updated = weights.to_host(dp.on(compute));
  bool is_right = true;
  for (unsigned i = 0; i < updated.size(); ++i) {
    is_right = is_right && std::fabs(updated[i] - expected_weight(dp.size(), steps, i)) < 1e-4F;
  }

  is_right = spancl::all_reduce_value(dp, is_right, spancl::logical_and);
  if (dp.rank() == 0) std::puts(is_right ? "every bucket was averaged in time" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
