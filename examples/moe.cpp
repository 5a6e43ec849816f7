// A mixture-of-experts layer: dispatch, experts, combine. The counts change with every step.
//
// Each expert is sharded over a tensor-parallel group ("tp"). Tokens reach it, and come home,
// through the expert-parallel group ("ep"). Host code stands in for the router and the experts.

#include <spancl/spancl.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

using floats = spancl::device_buffer<float>;

constexpr std::size_t hidden = 8;

/// One shard's weight. An expert multiplies a token by the sum of its shards' weights.
float weight(int expert, int shard) { return static_cast<float>(1 + (2 * expert) + shard); }

/// The expert's kernel: this shard's part of the output, for all of the expert's tokens.
floats run_expert(spancl::communicator_ref tp, const floats& tokens, const floats& probabilities,
                  float shard_weight) {
  std::vector<float> rows = tokens.to_host(tp);
  const std::vector<float> scales = probabilities.to_host(tp);
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] *= scales[i / hidden] * shard_weight;
  return floats(rows);
}

/// The layer. `tokens` are sorted by expert, and `sent` counts the rows for each.
floats moe_layer(spancl::communicator_ref ep, spancl::communicator_ref tp, const floats& tokens,
                 const floats& probabilities, const spancl::layout& sent) {
  // Dispatch: each token goes to one shard of its expert...
  const spancl::layout received = spancl::exchange_layout(ep, sent);
  floats my_tokens(received.total() * hidden);
  floats my_probabilities(received.total());
  spancl::grouped(ep, [&] {
    spancl::all_to_all_v(ep, tokens, my_tokens, sent.scaled(hidden), received.scaled(hidden));
    spancl::all_to_all_v(ep, probabilities, my_probabilities, sent, received);
  });

  // ...and the shards pool what they got, which may be nothing.
  const spancl::layout rows = spancl::exchange_layout(tp, received.total());
  floats all_tokens(rows.total() * hidden);
  floats all_probabilities(rows.total());
  spancl::grouped(tp, [&] {
    spancl::all_gather_v(tp, my_tokens, all_tokens, rows.scaled(hidden));
    spancl::all_gather_v(tp, my_probabilities, all_probabilities, rows);
  });

  const floats parts = run_expert(tp, all_tokens, all_probabilities, weight(ep.rank(), tp.rank()));

  // Combine: add up the shards' parts, and send each row home.
  floats my_outputs(my_tokens.size());
  floats outputs(tokens.size());
  spancl::reduce_scatter_v(tp, parts, my_outputs, rows.scaled(hidden), spancl::sum);
  spancl::all_to_all_v(ep, my_outputs, outputs, received.scaled(hidden), sent.scaled(hidden));
  ep.synchronize();  // before the buffers above are freed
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
batch route(int rows, int seed, int experts, int shards) {
  batch routed;
  for (int expert = 0; expert < experts; ++expert) {
    float whole_weight = 0;
    for (int shard = 0; shard < shards; ++shard) whole_weight += weight(expert, shard);
    int& count = routed.rows_per_expert.emplace_back(0);
    for (int row = 0; row < rows; ++row) {
      if ((seed + (row * row / 3)) % experts != expert) continue;
      ++count;
      const float probability = static_cast<float>(1 + (row % 4)) / 4;
      routed.probabilities.push_back(probability);
      for (int column = 0; column < static_cast<int>(hidden); ++column) {
        routed.tokens.push_back(static_cast<float>((100 * seed) + (10 * row) + column));
        routed.expected.push_back(routed.tokens.back() * probability * whole_weight);
      }
    }
  }
  return routed;
}

/// Rank 0 prints how many rows each rank sent to each expert.
void print_traffic(spancl::communicator_ref world, int step, const std::vector<int>& sent) {
  const spancl::device_buffer<int> mine(sent);
  const auto [all, blocks] = spancl::all_gather_v(world, mine);
  if (world.rank() != 0) return;
  const std::vector<int> counts = all.to_host(world);
  std::printf("step %d: rows sent", step);
  for (std::size_t expert = 0; expert < sent.size(); ++expert)
    std::printf("  to expert %zu", expert);
  for (int rank = 0; rank < world.size(); ++rank) {
    std::printf("\n  from rank %-5d", rank);
    for (std::size_t expert = 0; expert < sent.size(); ++expert) {
      std::printf("%13d", counts[blocks.offset(rank) + expert]);
    }
  }
  std::printf("\n");
}

}  // namespace

int main() try {
  const auto world = spancl::connect();
  const int shards = world.size() % 2 == 0 ? 2 : 1;
  const spancl::mesh grid({{"tp", shards}, {"ep", world.size() / shards}});
  const auto tp = spancl::split(world, grid, "tp");
  const auto ep = spancl::split(world, grid, "ep");

  bool is_right = true;
  for (int step = 0; step < 3; ++step) {
    const int rows = (3 + step) * ((world.rank() + step) % 4);  // one rank in four holds none
    const batch mine = route(rows, world.rank() + step, ep.size(), shards);
    const floats outputs = moe_layer(ep, tp, floats(mine.tokens), floats(mine.probabilities),
                                     spancl::layout(mine.rows_per_expert));
    is_right = is_right && outputs.to_host(ep) == mine.expected;
    print_traffic(world, step, mine.rows_per_expert);
  }

  is_right = spancl::all_reduce_value(world, is_right, spancl::logical_and);
  if (world.rank() == 0) std::puts(is_right ? "every row came home right" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
