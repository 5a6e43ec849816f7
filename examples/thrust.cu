// A kernel and Thrust vectors on either side of a collective.

#include <spancl/spancl.hpp>

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <cstdio>
#include <exception>
#include <string>

namespace {

__global__ void fill(float* values, unsigned count, float step) {
  const unsigned index = (blockIdx.x * blockDim.x) + threadIdx.x;
  if (index < count) values[index] = step * static_cast<float>(index);
}

/// True if a wrong size is refused with the line of the call.
bool names_the_mistake(spancl::communicator_ref comm, thrust::device_vector<float>& values) {
  thrust::device_vector<float> too_short(1);
  const std::string place = "thrust.cu:" + std::to_string(__LINE__ + 2) + ":";
  try {
    spancl::all_reduce(comm, values, too_short, spancl::sum);
  } catch (const spancl::argument_error& refusal) {
    if (comm.rank() == 0) std::printf("a wrong call says: %s\n", refusal.what());
    return std::string(refusal.what()).find(place) != std::string::npos;
  }
  return false;
}

}  // namespace

int main() try {
  const auto comm = spancl::connect();  // on the default stream, as Thrust is
  constexpr unsigned count = 1000;
  constexpr unsigned block = 256;

  thrust::device_vector<float> values(count);
  fill<<<(count + block - 1) / block, block, 0, comm.stream()>>>(
      values.data().get(), count, static_cast<float>(comm.rank() + 1));
  bool is_right = cudaGetLastError() == cudaSuccess;
  spancl::all_reduce(comm, values, spancl::sum);
  comm.synchronize();

  const thrust::host_vector<float> sums = values;
  const auto all_steps = static_cast<float>(comm.size() * (comm.size() + 1)) / 2;
  for (unsigned index = 0; index < count; ++index) {
    is_right = is_right && sums[index] == all_steps * static_cast<float>(index);
  }
  is_right = names_the_mistake(comm, values) && is_right;

  is_right = spancl::all_reduce_value(comm, is_right, spancl::logical_and);
  if (comm.rank() == 0) std::puts(is_right ? "the kernels' values add up" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
