// A data-parallel step over 300 tensors of mixed sizes and types. Each layer's gradients are
// averaged as one fused list, while the backward pass goes on.

#include <spancl/spancl.hpp>

#include <cuda_bf16.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

namespace {

using bfloat16 = __nv_bfloat16;

constexpr int layers = 12;
constexpr int tensors_per_layer = 25;
constexpr unsigned block = 128;
constexpr float learning_rate = 0.25F;

/// What this rank's batch would have weight `i` be.
__host__ __device__ float target(int rank, int step, std::size_t i) {
  return static_cast<float>((i + step + (3 * rank)) % 11);
}

/// The gradients of half the squared error.
template <class Gradient>
__global__ void backward(const float* weights, std::size_t size, int rank, int step,
                         Gradient* grads) {
  for (std::size_t i = threadIdx.x; i < size; i += block)
    grads[i] = weights[i] - target(rank, step, i);
}

template <class Gradient>
__global__ void descend(const Gradient* grads, std::size_t size, float* weights) {
  for (std::size_t i = threadIdx.x; i < size; i += block)
    weights[i] -= learning_rate * static_cast<float>(grads[i]);
}

/// Weights in float, with gradients in float or bfloat16.
struct tensor {
  tensor(std::size_t size, spancl::dtype gradient_type)
      : weights(std::vector<float>(size)),
        memory(size * size_of(gradient_type)),
        grads(memory.data(), size, gradient_type) {}

  template <class Kernel>
  void with_gradients(const Kernel& launch) const {
    void* const data = grads.mutable_data();
    grads.type() == spancl::dtype::float32 ? launch(static_cast<float*>(data))
                                           : launch(static_cast<bfloat16*>(data));
  }

  spancl::device_buffer<float> weights;
  spancl::device_buffer<std::byte> memory;
  spancl::any_span grads;
};

/// Biases and norms are short and in float. Matrices are longer, and in bfloat16.
std::vector<tensor> make_layer(int layer) {
  std::vector<tensor> made;
  made.reserve(tensors_per_layer);
  for (int at = 0; at < tensors_per_layer; ++at) {
    const bool is_matrix = at % 5 == 0;
    made.emplace_back(is_matrix ? 1500 + (37 * at) + layer : 1 + (3 * at),
                      is_matrix ? spancl::dtype::bfloat16 : spancl::dtype::float32);
  }
  return made;
}

float expected_weight(int ranks, int steps, std::size_t i) {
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
  std::array<std::vector<tensor>, layers> model;
  for (int layer = 0; layer < layers; ++layer) model[layer] = make_layer(layer);

  constexpr int steps = 2;
  spancl::overlapped averaging = spancl::overlap(dp, compute);
  for (int step = 0; step < steps; ++step) {
    for (int layer = layers; layer-- > 0;) {
      std::vector<spancl::any_span> bucket;
      for (tensor& each : model[layer]) {
        each.with_gradients([&](auto* grads) {
          backward<<<1, block, 0, compute>>>(each.weights.data(), each.weights.size(), dp.rank(),
                                             step, grads);
        });
        bucket.push_back(each.grads);
      }
      // After those kernels, as one collective for each type. The ranks also compare the label.
      averaging.fork([&] {
        spancl::all_reduce(dp.labelled("layer " + std::to_string(layer)), spancl::fused(bucket),
                           spancl::avg);
      });
    }
    averaging.join();  // the optimiser waits for all buckets; the host does not
    for (std::vector<tensor>& layer : model) {
      for (tensor& each : layer) {
        each.with_gradients([&](const auto* grads) {
          descend<<<1, block, 0, compute>>>(grads, each.weights.size(), each.weights.data());
        });
      }
    }
  }

  bool is_right = true;
  for (const std::vector<tensor>& layer : model) {
    for (const tensor& each : layer) {
      const std::vector<float> updated = each.weights.to_host(dp.on(compute));
      // bfloat16 keeps 8 bits, and NCCL rounds after each rank.
      const float tolerance = each.grads.type() == spancl::dtype::float32 ? 1e-4F : 0.1F;
      for (std::size_t i = 0; i < updated.size(); ++i) {
        is_right =
            is_right && std::fabs(updated[i] - expected_weight(dp.size(), steps, i)) < tolerance;
      }
    }
  }

  is_right = spancl::all_reduce_value(dp, is_right, spancl::logical_and);
  if (dp.rank() == 0)
    std::puts(is_right ? "all 300 tensors were averaged in time" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
