// The first step of a program that moves from raw NCCL, for its compile time.

#include <spancl/spancl.hpp>

#include <span>

void add_up(ncclComm_t handle, cudaStream_t stream, std::span<float> values) {
  const auto comm = spancl::borrow(handle, stream);
  spancl::all_reduce(comm, values, spancl::sum);
}
