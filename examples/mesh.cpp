// A tensor- x data- x pipeline-parallel job whose groups are configured from a file.
//
// Usage: mesh [CONFIG.yaml]

#include <spancl/policies/yaml.hpp>
#include <spancl/spancl.hpp>

#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
  const spancl::config_table table = spancl::load_config(argc > 1 ? argv[1] : "examples/mesh.yaml");
  const auto world = spancl::connect({}, spancl::owned_stream{}, table);

  const int shards = world.size() % 2 == 0 ? 2 : 1;
  const int stages = world.size() % 4 == 0 ? 2 : 1;
  const int replicas = world.size() / shards / stages;
  const spancl::mesh grid({{"tp", shards}, {"dp", replicas}, {"pp", stages}});
  const auto tp = spancl::split(world, grid, "tp");  // each looks its name up in the file
  const auto dp = spancl::split(world, grid, "dp");
  const auto pp = spancl::split(world, grid, "pp");

  if (world.rank() == 0) {
    std::printf("tp %d x dp %d x pp %d\n", shards, replicas, stages);
    for (const std::string& group : table.unused_groups()) {
      std::printf("warning: no group is called %s\n", group.c_str());
    }
    for (const spancl::config_override& found : spancl::overridden_settings(table)) {
      std::printf("warning: %s overrides %s of %s\n", found.variable.c_str(), found.field.c_str(),
                  found.group.c_str());
    }
  }

  // A stage adds up its shards' and its replicas' values, and hands the sum to the next stage.
  // Each group has its own stream, so each step is waited for.
  spancl::device_buffer<int> own(std::vector{world.rank()});
  spancl::device_buffer<int> received(std::vector{0});
  spancl::all_reduce(tp, own, spancl::sum);
  tp.synchronize();
  spancl::all_reduce(dp, own, spancl::sum);
  dp.synchronize();
  const int previous = (pp.rank() + stages - 1) % stages;
  spancl::send_recv(pp, own, received, (pp.rank() + 1) % stages, previous);

  const std::vector<int> its_stage = grid.group_of(pp.to_global(previous), "tp-dp");
  bool is_right = received.to_host(pp)[0] == std::accumulate(its_stage.begin(), its_stage.end(), 0);

  is_right = spancl::all_reduce_value(world, is_right, spancl::logical_and);
  if (world.rank() == 0) std::puts(is_right ? "every stage got the right sum" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
