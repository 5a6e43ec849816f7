#include "ptx/grid.hpp"

#include "ptx/warp.hpp"

#include <algorithm>
#include <cfenv>
#include <utility>

namespace sim::ptx {
namespace {

/// Lets the warps at one barrier go on, if enough have come. Each thread is then posted the number
/// of threads that posted true, and above that the number that took part.
bool open_barrier(block_state& block, std::deque<warp>& warps, warp::barrier_wait wait) {
  const auto waits = [&](const warp& each) {
    return each.barrier() && each.barrier()->which == wait.which;
  };
  const auto live = std::ranges::count_if(warps, [](const warp& each) { return each.live() != 0; });
  const auto arrived = std::ranges::count_if(warps, waits) + block.passed_by[wait.which];
  if (arrived < (wait.warps != 0 ? wait.warps : live)) return false;
  block.passed_by[wait.which] = 0;

  word tally = 0;
  for (const warp& each : warps) {
    if (!waits(each)) continue;
    for_lanes(each.live(), [&](unsigned lane) { tally += each.posted[lane] + (word{1} << 32U); });
  }
  for (warp& each : warps) {
    if (!waits(each)) continue;
    each.posted.fill(tally);
    each.pass_barrier();
  }
  return true;
}

void run_block(block_state& block, std::deque<warp>& warps) {
  for (bool progress = true; std::exchange(progress, false);) {
    for (warp& each : warps) progress |= each.run();
    for (warp& each : warps) {
      if (const auto wait = each.barrier()) progress |= open_barrier(block, warps, *wait);
    }
  }
  for (const warp& each : warps) {
    if (each.live() != 0) each.fail(first_lane(each.live()), "waits for threads that never come");
  }
}

}  // namespace

outcome run_grid(ptx_module& home, const code& entry, const launch& shape,
                 const region_finder& find) {
  std::fesetenv(FE_DFL_ENV);  // a program built with -ffast-math flushes subnormals
  block_state block{home, shape, global_memory(find), shape.arguments, {}, {}};
  std::deque<warp> warps;
  const unsigned threads = shape.block[0] * shape.block[1] * shape.block[2];
  for (unsigned index = 0; index * warp_size < threads; ++index) warps.emplace_back(block, index);

  std::array<unsigned, 3> at{};
  for (at[2] = 0; at[2] < shape.grid[2]; ++at[2]) {
    for (at[1] = 0; at[1] < shape.grid[1]; ++at[1]) {
      for (at[0] = 0; at[0] < shape.grid[0]; ++at[0]) {
        block.static_shared.assign(entry.shared_end, unwritten);
        block.dynamic_shared.assign(shape.dynamic_shared, unwritten);
        block.passed_by = {};
        for (warp& each : warps) each.start(entry, at);
        run_block(block, warps);
      }
    }
  }
  return {block.global.touched(), block.instructions};
}

}  // namespace sim::ptx
