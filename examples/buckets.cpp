// Data parallelism: each layer's gradients are averaged while the backward pass goes on.
//
// Copies stand in for the kernels of the backward pass and the optimiser.

#include <spancl/spancl.hpp>

#include <cstddef>
#include <cstdio>
#include <numeric>
#include <span>
#include <vector>

namespace {

constexpr std::size_t layers = 6;
constexpr std::size_t bucket = 4096;

void kernel(std::span<const int> from, std::span<int> to, cudaStream_t stream) {
  cudaMemcpyAsync(to.data(), from.data(), from.size_bytes(), cudaMemcpyDefault, stream);
}

std::vector<int> counting_from(int first) {
  std::vector<int> values(layers * bucket);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace

int main() try {
  // A high priority lets communication start as soon as a thread block of the compute ends.
  const spancl::config_table table{{"dp", {.is_high_priority_stream = true}}};
  const auto dp = spancl::connect({.name = "dp"}, spancl::owned_stream{}, table);
  cudaStream_t compute = cudaStreamPerThread;

  spancl::device_buffer<int> batch(layers * bucket);
  spancl::device_buffer<int> grads(layers * bucket);
  spancl::device_buffer<int> weights(layers * bucket);
  spancl::warm_up(dp, {bucket * sizeof(int)});

  bool is_right = true;
  spancl::overlapped averaging = spancl::overlap(dp, compute);
  for (int step = 0; step < 3; ++step) {
    batch.copy_from(counting_from(step + (2 * dp.rank())));

    for (std::size_t layer = layers; layer-- > 0;) {
      const std::span<int> ready = grads.subspan(layer * bucket, bucket);
      kernel(batch.subspan(layer * bucket, bucket), ready, compute);
      averaging.fork([&] { spancl::all_reduce(dp, ready, spancl::avg); });  // after that kernel
    }
    averaging.join();  // the optimiser waits for all buckets; the host does not
    kernel(grads.subspan(0, grads.size()), weights.subspan(0, weights.size()), compute);

    const auto updated = weights.to_host(dp.on(compute));
    is_right = is_right && updated == counting_from(step + dp.size() - 1);
  }

  is_right = spancl::all_reduce_value(dp, is_right, spancl::logical_and);
  if (dp.rank() == 0) std::puts(is_right ? "every bucket was averaged in time" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
