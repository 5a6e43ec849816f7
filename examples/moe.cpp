// A mixture-of-experts layer with four experts on each rank. The counts change with every step.
//
// Host code stands in for the router and the experts.

#include <spancl/spancl.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

using floats = spancl::device_buffer<float>;

constexpr int experts_per_rank = 4;
constexpr std::size_t hidden = 8;

/// An expert multiplies a token by its weight.
float weight(int expert) { return static_cast<float>(1 + expert); }

/// The experts' kernel. As in a grouped matrix product, `rows` says which rows each expert gets.
floats run_experts(spancl::communicator_ref comm, const floats& tokens, const floats& probabilities,
                   const spancl::layout& rows) {
  std::vector<float> values = tokens.to_host(comm);
  const std::vector<float> scales = probabilities.to_host(comm);
  for (int local = 0; local < experts_per_rank; ++local) {
    const float own_weight = weight((comm.rank() * experts_per_rank) + local);
    std::size_t at = rows.offset(local) * hidden;
    for (float& value : rows.scaled(hidden).block(values, local)) {
      value *= scales[at++ / hidden] * own_weight;
    }
  }
  return floats(values);
}

/// The layer. `tokens` are sorted by expert, and have one probability for each row.
floats moe_layer(spancl::communicator_ref comm, const floats& tokens, const floats& probabilities,
                 const spancl::routing& plan) {
  const spancl::layout rows = plan.received();
  floats arrived(rows.total() * hidden);
  floats arrived_probabilities(rows.total());
  spancl::grouped(comm, [&] {
    spancl::dispatch(comm, tokens, arrived, plan.scaled(hidden));
    spancl::dispatch(comm, probabilities, arrived_probabilities, plan);
  });
  const floats results = run_experts(comm, arrived, arrived_probabilities, rows);
  floats outputs(tokens.size());
  spancl::combine(comm, results, outputs, plan.scaled(hidden));
  comm.synchronize();  // before the buffers above are freed
  return outputs;
}

/// One rank's tokens after routing, and what the layer must make of them.
struct batch {
  std::vector<float> tokens;
  std::vector<float> probabilities;
  std::vector<float> expected;
  std::vector<int> rows_per_expert;
};

/// The router. Its numbers are exact in a float, so that results can be compared with ==.
batch route(int rows, int seed, int experts) {
  batch routed;
  for (int expert = 0; expert < experts; ++expert) {
    int& count = routed.rows_per_expert.emplace_back(0);
    for (int row = 0; row < rows; ++row) {
      if ((seed + (row * row / 3)) % experts != expert) continue;
      ++count;
      const float probability = static_cast<float>(1 + (row % 4)) / 4;
      routed.probabilities.push_back(probability);
      for (int column = 0; column < static_cast<int>(hidden); ++column) {
        routed.tokens.push_back(static_cast<float>((100 * seed) + (10 * row) + column));
        routed.expected.push_back(routed.tokens.back() * probability * weight(expert));
      }
    }
  }
  return routed;
}

}  // namespace

int main() try {
  const auto comm = spancl::connect();
  bool is_right = true;
  for (int step = 0; step < 3; ++step) {
    const int rows = (9 + step) * ((comm.rank() + step) % 4);  // one rank in four holds none
    const batch mine = route(rows, comm.rank() + step, comm.size() * experts_per_rank);
    const spancl::routing plan = spancl::exchange_routing(comm, mine.rows_per_expert);
    const floats outputs = moe_layer(comm, floats(mine.tokens), floats(mine.probabilities), plan);
    is_right = outputs.to_host(comm) == mine.expected && is_right;

    if (comm.rank() != 0) continue;
    std::printf("step %d: rank 0 sent %2d rows, and its experts got", step, rows);
    for (int e = 0; e < experts_per_rank; ++e) std::printf(" %2zu", plan.received().count(e));
    std::printf("\n");
  }

  is_right = spancl::all_reduce_value(comm, is_right, spancl::logical_and);
  if (comm.rank() == 0) std::puts(is_right ? "every row came home right" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
