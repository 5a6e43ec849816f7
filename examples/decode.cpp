// A tensor-parallel decode step in one CUDA graph: all_gather, a layer, reduce_scatter.
//
// Each rank keeps a slice of the hidden state. A copy stands in for the layer's kernels.

#include <spancl/spancl.hpp>

#include <cstddef>
#include <cstdio>
#include <numeric>
#include <vector>

int main() try {
  // The default stream cannot be captured, so the communicator gets one of its own.
  const auto tp = spancl::connect({.name = "tp"}, spancl::owned_stream{});
  constexpr std::size_t slice = 256;
  const std::size_t hidden = slice * static_cast<std::size_t>(tp.size());

  // A graph replays with the addresses that it captured, so these stay for all steps.
  spancl::device_buffer<float> input(slice);
  spancl::device_buffer<float> gathered(hidden);
  spancl::device_buffer<float> partial(hidden);
  spancl::device_buffer<float> output(slice);

  spancl::warm_up(tp, {hidden * sizeof(float)});
  const spancl::graph step = spancl::capture(tp, [&] {
    spancl::all_gather(tp, input, gathered);
    cudaMemcpyAsync(partial.data(), gathered.data(), hidden * sizeof(float), cudaMemcpyDefault,
                    tp.stream());
    spancl::reduce_scatter(tp, partial, output, spancl::sum);
  });

  bool is_right = true;
  for (int token = 0; token < 5; ++token) {
    std::vector<float> state(slice);
    std::iota(state.begin(), state.end(), static_cast<float>((1000 * tp.rank()) + token));
    input.copy_from(tp, state);
    step.launch();

    // Every rank's layer passed this slice on unchanged, and they were added up.
    for (float& value : state) value *= static_cast<float>(tp.size());
    is_right = output.to_host(tp) == state && is_right;
  }

  is_right = spancl::all_reduce_value(tp, is_right, spancl::logical_and);
  if (tp.rank() == 0) std::puts(is_right ? "5 replays of one graph were right" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
