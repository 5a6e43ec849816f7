// A tensor-parallel decode step in one CUDA graph: all_gather, a layer, reduce_scatter.
//
// Each rank keeps a slice of the hidden state, and its own part of the layer's weights.

#include <spancl/spancl.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

constexpr unsigned slice = 64;

/// Small integers, so that the sums are exact in any order.
__host__ __device__ float weight(int rank, std::size_t row, std::size_t column) {
  return static_cast<float>((rank + (row * column)) % 5) - 2;
}

float state(int token, std::size_t i) { return static_cast<float>((token + i) % 7); }

/// This rank's term of a matrix times a vector.
__global__ void layer(const float* in, std::size_t hidden, int rank, float* out) {
  const std::size_t row = (blockIdx.x * blockDim.x) + threadIdx.x;
  float sum = 0;
  for (std::size_t k = 0; k < hidden; ++k) sum += weight(rank, row, k) * in[k];
  out[row] = sum;
}

}  // namespace

int main() try {
  // The default stream cannot be captured, so the communicator gets one of its own.
  const auto tp = spancl::connect({.name = "tp"}, spancl::owned_stream{});
  const std::size_t hidden = slice * static_cast<std::size_t>(tp.size());

  // A graph replays with the addresses that it captured, so these stay for all steps.
  spancl::device_buffer<float> input(slice);
  spancl::device_buffer<float> gathered(hidden);
  spancl::device_buffer<float> partial(hidden);
  spancl::device_buffer<float> output(slice);

  spancl::warm_up(tp, {hidden * sizeof(float)});
  const spancl::graph step = spancl::capture(tp, [&] {
    spancl::all_gather(tp, input, gathered);
    layer<<<tp.size(), slice, 0, tp.stream()>>>(gathered.data(), hidden, tp.rank(), partial.data());
    spancl::reduce_scatter(tp, partial, output, spancl::sum);
  });

  bool is_right = true;
  for (int token = 0; token < 5; ++token) {
    std::vector<float> own(slice);
    std::vector<float> expected(slice);
    for (std::size_t i = 0; i < slice; ++i) {
      const std::size_t row = (slice * tp.rank()) + i;
      own[i] = state(token, row);
      for (int rank = 0; rank < tp.size(); ++rank) {
        for (std::size_t k = 0; k < hidden; ++k)
          expected[i] += weight(rank, row, k) * state(token, k);
      }
    }
    input.copy_from(tp, own);
    step.launch();
    is_right = output.to_host(tp) == expected && is_right;
  }

  is_right = spancl::all_reduce_value(tp, is_right, spancl::logical_and);
  if (tp.rank() == 0) std::puts(is_right ? "5 replays of one graph were right" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
