// A ZeRO step in bfloat16 and in place, on a number of parameters that the ranks do not divide.
//
// Each rank gets the mean of one shard of the gradients, updates that shard of the parameters, and
// gathers the other shards.

#include <spancl/spancl.hpp>

#include <cuda_bf16.h>

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

using bfloat16 = __nv_bfloat16;

constexpr std::size_t parameter_count = 1003;
constexpr float learning_rate = 0.5F;

float start(std::size_t i) { return static_cast<float>(i % 5); }

/// What this rank's batch would have parameter `i` be.
__host__ __device__ float target(int rank, std::size_t i) {
  return static_cast<float>((i % 3) + (rank % 2 == 0 ? 0 : 2));
}

/// The gradients of half the squared error.
__global__ void backward(const bfloat16* parameters, int rank, bfloat16* grads) {
  for (std::size_t i = threadIdx.x; i < parameter_count; i += blockDim.x) {
    grads[i] = static_cast<float>(parameters[i]) - target(rank, i);
  }
}

__global__ void descend(const bfloat16* grads, std::size_t count, bfloat16* parameters) {
  for (std::size_t i = threadIdx.x; i < count; i += blockDim.x) {
    parameters[i] =
        static_cast<float>(parameters[i]) - (learning_rate * static_cast<float>(grads[i]));
  }
}

}  // namespace

int main() try {
  const auto comm = spancl::connect();
  const int rank = comm.rank();
  // Equal shards make each call one native collective. Multiples of 8 start at multiples of 16
  // bytes.
  const spancl::layout shards = spancl::layout::padded(parameter_count, comm.size(), 8);
  std::vector<bfloat16> host_parameters(shards.total());
  spancl::device_buffer<bfloat16> grads(host_parameters);  // zeros, as the padding stays
  for (std::size_t i = 0; i < parameter_count; ++i) host_parameters[i] = start(i);
  spancl::device_buffer<bfloat16> parameters(host_parameters);
  const auto own_grads = shards.block(grads, rank);
  const auto own_parameters = shards.block(parameters, rank);

  backward<<<1, 256, 0, comm.stream()>>>(parameters.data(), rank, grads.data());
  spancl::reduce_scatter_v(comm, grads, own_grads, shards, spancl::avg);
  descend<<<1, 256, 0, comm.stream()>>>(own_grads.data(), own_grads.size(), own_parameters.data());
  spancl::all_gather_v(comm, own_parameters, parameters, shards);

  host_parameters = parameters.to_host(comm);
  bool is_right = true;
  for (std::size_t i = 0; i < parameter_count; ++i) {
    float sum = 0;
    for (int other = 0; other < comm.size(); ++other) sum += start(i) - target(other, i);
    const float expected = start(i) - (learning_rate * sum / static_cast<float>(comm.size()));
    // bfloat16 keeps 8 bits, and NCCL rounds after each rank.
    is_right = is_right && std::fabs(static_cast<float>(host_parameters[i]) - expected) < 0.1F;
  }

  is_right = spancl::all_reduce_value(comm, is_right, spancl::logical_and);
  if (rank == 0) std::puts(is_right ? "every rank has the updated parameters" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
