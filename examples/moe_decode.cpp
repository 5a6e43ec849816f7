// A mixture-of-experts decode step in one CUDA graph, replayed with new counts.
//
// Each rank has room for `capacity` rows for each expert, so no size depends on the routing. The
// counts travel beside the rows and stay on the device, where the experts' kernel would read them.
// Host code stands in for the router, and a copy for the experts.

#include <spancl/spancl.hpp>

#include <cstdio>
#include <numeric>
#include <vector>

namespace {

constexpr int experts_per_rank = 2;
constexpr int capacity = 3;
constexpr int hidden = 4;

/// Appends the count and the padded rows that `sender` has for `expert`.
void route(int step, int sender, int expert, std::vector<int>& counts, std::vector<float>& rows) {
  const int count = counts.emplace_back((step + sender + (expert * expert)) % (capacity + 1));
  for (int i = 0; i < capacity * hidden; ++i) {
    const int value = (10000 * step) + (1000 * sender) + (20 * expert) + i + 1;
    rows.push_back(i < count * hidden ? static_cast<float>(value) : 0);
  }
}

}  // namespace

int main() try {
  // The default stream cannot be captured, so the communicator gets one of its own.
  const auto comm = spancl::connect({.name = "ep"}, spancl::owned_stream{});
  const int n = comm.size();
  const int experts = n * experts_per_rank;
  const spancl::dimension by_expert({experts, capacity, hidden}, 0);
  const spancl::dimension by_sender({experts_per_rank, n * capacity, hidden}, 1);

  // A graph replays with the addresses that it captured, so these stay for all steps.
  using floats = spancl::device_buffer<float>;
  floats tokens(by_expert.total());
  floats arrived(tokens.size());
  floats results(tokens.size());
  floats outputs(tokens.size());
  floats scratch(tokens.size());
  spancl::device_buffer<int> counts(experts);
  spancl::device_buffer<int> arrived_counts(experts);
  spancl::device_buffer<int> count_scratch(experts);

  std::vector<int> everyone(static_cast<std::size_t>(n));
  std::iota(everyone.begin(), everyone.end(), 0);
  spancl::warm_up(comm, {tokens.size() * sizeof(float)}, everyone);
  const spancl::graph decode = spancl::capture(comm, [&] {
    spancl::grouped(comm, [&] {
      spancl::all_to_all_along(comm, tokens, arrived, scratch, by_expert, 1);
      spancl::all_to_all_along(comm, counts, arrived_counts, count_scratch, {{experts, 1}, 0}, 1);
    });
    cudaMemcpyAsync(results.data(), arrived.data(), arrived.size() * sizeof(float),
                    cudaMemcpyDefault, comm.stream());
    spancl::all_to_all_along(comm, results, outputs, scratch, by_sender, 0);
  });

  bool is_right = true;
  for (int step = 0; step < 5; ++step) {
    std::vector<int> own_counts;
    std::vector<float> own_rows;
    for (int expert = 0; expert < experts; ++expert) {
      route(step, comm.rank(), expert, own_counts, own_rows);
    }
    counts.copy_from(comm, own_counts);
    tokens.copy_from(comm, own_rows);
    decode.launch();

    std::vector<int> expected_counts;
    std::vector<float> expected_rows;
    for (int block = 0; block < experts; ++block) {
      const int expert = (comm.rank() * experts_per_rank) + (block / n);
      route(step, block % n, expert, expected_counts, expected_rows);
    }
    is_right = arrived_counts.to_host(comm) == expected_counts &&
               arrived.to_host(comm) == expected_rows && outputs.to_host(comm) == own_rows &&
               is_right;
  }

  is_right = spancl::all_reduce_value(comm, is_right, spancl::logical_and);
  if (comm.rank() == 0) {
    std::puts(is_right ? "5 replays with new counts were right" : "WRONG RESULT");
  }
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
