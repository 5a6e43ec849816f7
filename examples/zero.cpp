// A ZeRO step in bfloat16 and in place, on a number of parameters that the ranks do not divide.
//
// Each rank gets the mean of one shard of the gradients, updates that shard of the parameters, and
// gathers the other shards. Host code stands in for the backward pass and the optimiser.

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
float gradient(int rank, std::size_t i) {
  return static_cast<float>((i % 3) + (rank % 2 == 0 ? 0 : 2));
}

}  // namespace

int main() try {
  const auto comm = spancl::connect();
  const int rank = comm.rank();
  std::vector<bfloat16> host_parameters(parameter_count);
  std::vector<bfloat16> host_grads(parameter_count);
  for (std::size_t i = 0; i < parameter_count; ++i) {
    host_parameters[i] = start(i);
    host_grads[i] = gradient(rank, i);
  }
  spancl::device_buffer<bfloat16> parameters(host_parameters);
  spancl::device_buffer<bfloat16> grads(host_grads);

  // With multiples of 8, every shard starts at a multiple of 16 bytes, as NCCL's fast path needs.
  const spancl::layout shards = spancl::layout::even(parameter_count, comm.size(), 8);
  spancl::reduce_scatter_v(comm, grads, shards.block(grads, rank), shards, spancl::avg);

  host_grads = grads.to_host(comm);
  for (std::size_t i = shards.offset(rank); i < shards.offset(rank) + shards.count(rank); ++i) {
    host_parameters[i] = start(i) - (learning_rate * static_cast<float>(host_grads[i]));
  }
  parameters.copy_from(comm, host_parameters);

  spancl::all_gather_v(comm, shards.block(parameters, rank), parameters, shards);

  host_parameters = parameters.to_host(comm);
  bool is_right = true;
  for (std::size_t i = 0; i < parameter_count; ++i) {
    float sum = 0;
    for (int other = 0; other < comm.size(); ++other) sum += gradient(other, i);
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
