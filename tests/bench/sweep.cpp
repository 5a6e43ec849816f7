// A size sweep with nccl-tests' columns, for spancl beside raw NCCL, eager and in a CUDA graph:
//
//   ./dev launch -n RANKS sweep [SMALLEST_BYTES LARGEST_BYTES]
//
// Every row's result is checked. On the simulator, or where ranks share a GPU, times would mean
// nothing, so there are none.

#include "sweep_cases.hpp"

#include <spancl/spancl.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace {

using bench::check;

constexpr int calls_per_round = 20;

bool times_mean_something(spancl::communicator_ref comm) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, comm.device()));
  const char* mode = std::getenv("SPANCL_TEST_MODE");
  const bool is_shared = mode != nullptr && std::string_view(mode) == "shared-gpu";
  const bool is_simulated = std::string_view(properties.name).starts_with("Simulated");
  int version = 0;
  check(ncclGetVersion(&version));
  if (comm.rank() == 0)
    std::printf("# %d ranks, %s, NCCL %d\n", comm.size(), properties.name, version);
  return !is_simulated && !(is_shared && comm.size() > 1);
}

/// Microseconds that `round` takes on the slowest rank's stream.
double time_of(spancl::communicator_ref comm, const std::function<void()>& round) {
  cudaEvent_t start = nullptr;
  cudaEvent_t stop = nullptr;
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  spancl::barrier(comm);
  check(cudaEventRecord(start, comm.stream()));
  round();
  check(cudaEventRecord(stop, comm.stream()));
  comm.synchronize();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start, stop));
  check(cudaEventDestroy(start));
  check(cudaEventDestroy(stop));
  return 1000.0 * spancl::all_reduce_value(comm, milliseconds, spancl::maximum);
}

/// Runs one style of one case, prints its four columns, and returns the wrong elements.
std::size_t measure(spancl::communicator_ref comm, bench::sweep_case& subject,
                    const std::function<void()>& call, bool in_graph, bool is_timed) {
  const int calls = is_timed ? calls_per_round : 1;
  std::function<void()> round = [&] {
    for (int made = 0; made < calls; ++made) call();
  };
  round();  // connects, before any capture
  comm.synchronize();
  spancl::graph captured;
  if (in_graph) {
    captured = spancl::capture(comm, round);
    round = [&] { captured.launch(); };
    round();  // uploads the graph
    comm.synchronize();
  }

  subject.out.copy_from(std::vector<float>(subject.out.size(), -1.0F));
  const double microseconds = time_of(comm, round) / calls;
  const std::size_t wrong = spancl::all_reduce_value(comm, subject.count_wrong(), spancl::sum);
  if (comm.rank() != 0) return wrong;
  if (is_timed) {
    const double bandwidth =
        static_cast<double>(subject.count * sizeof(float)) / microseconds / 1e3;
    std::printf(" | %9.2f %7.2f %7.2f %6zu", microseconds, bandwidth,
                bandwidth * subject.bus_factor, wrong);
  } else {
    std::printf(" | %9s %7s %7s %6zu", "-", "-", "-", wrong);
  }
  return wrong;
}

void print_heading(const std::string& name) {
  std::printf("\n# %s\n# %10s %10s %6s %6s", name.c_str(), "", "", "", "");
  std::printf(" | %-32s | %s\n", "raw NCCL", "spancl");
  std::printf("# %10s %10s %6s %6s", "size (B)", "count", "type", "launch");
  for (int style = 0; style < 2; ++style) {
    std::printf(" | %9s %7s %7s %6s", "time (us)", "algbw", "busbw", "#wrong");
  }
  std::printf("\n");
}

int run(const std::vector<std::string>& arguments) {
  // The raw calls are written for a blocking communicator.
  const auto comm = spancl::connect({}, spancl::owned_stream{});
  const bool is_root = comm.rank() == 0;
  const bool is_timed = times_mean_something(comm);
  const bool has_sizes = arguments.size() == 2;
  const std::size_t smallest = has_sizes ? std::stoull(arguments[0]) : 1024;
  const std::size_t largest = has_sizes ? std::stoull(arguments[1]) : is_timed ? 64 << 20 : 4096;
  if ((!has_sizes && !arguments.empty()) || smallest == 0 || smallest > largest) {
    throw std::invalid_argument("usage: sweep [SMALLEST_BYTES LARGEST_BYTES]");
  }
  if (is_root) {
    std::puts(is_timed ? "# bandwidths in GB/s"
                       : "# not a GPU per rank: results are checked, not timed");
  }

  std::size_t wrong = 0;
  for (const bench::case_maker& maker : bench::all_cases(comm)) {
    if (is_root) print_heading(maker.name);
    for (std::size_t bytes = smallest; bytes <= largest; bytes *= 4) {
      bench::sweep_case subject = maker.make(bytes / sizeof(float));
      for (const bool in_graph : {false, true}) {
        if (is_root) {
          std::printf("  %10zu %10zu %6s %6s", subject.count * sizeof(float), subject.count,
                      "float", in_graph ? "graph" : "eager");
        }
        for (const auto& style : {subject.raw, subject.typed}) {
          wrong +=
              measure(comm, subject, [&] { style(subject.in, subject.out); }, in_graph, is_timed);
        }
        if (is_root) std::printf("\n");
      }
    }
  }
  if (is_root) std::printf("\n# wrong elements: %zu\n", wrong);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return EXIT_FAILURE;
  }
}
