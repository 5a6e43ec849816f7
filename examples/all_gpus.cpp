// One process, and one thread, driving every GPU that it can see. Start one for each node.

#include <spancl/spancl.hpp>

#include <cstddef>
#include <cstdio>
#include <numeric>
#include <vector>

int main() try {
  int visible = 0;
  cudaGetDeviceCount(&visible);
  std::vector<int> devices(static_cast<std::size_t>(visible));
  std::iota(devices.begin(), devices.end(), 0);
  const auto gpus = spancl::connect_all(devices, {}, spancl::owned_stream{});

  constexpr std::size_t count = 1024;
  std::vector<spancl::device_buffer<int>> data;
  for (const auto& gpu : gpus) {
    cudaSetDevice(gpu.device());
    data.emplace_back(std::vector(count, gpu.rank() + 1));
  }

  // Ungrouped, the first call could wait for ranks whose calls this thread has yet to make.
  spancl::grouped(gpus, [&] {
    for (std::size_t i = 0; i < gpus.size(); ++i) spancl::all_reduce(gpus[i], data[i], spancl::sum);
  });
  gpus.synchronize();

  const int ranks = gpus[0].size();
  bool is_right = true;
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    is_right = is_right && data[i].to_host(gpus[i]) == std::vector(count, ranks * (ranks + 1) / 2);
  }
  std::printf("%d of the %d ranks are here: %s\n", visible, ranks,
              is_right ? "all have the sum" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
