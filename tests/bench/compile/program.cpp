// A whole program, for its compile time: it connects, splits, exchanges a layout, gathers,
// reduce-scatters and waits.

#include <spancl/spancl.hpp>

int main() {
  auto world = spancl::connect();
  auto comm = *spancl::split(world, world.rank() / 2, world.rank(), "tp");

  const spancl::layout rows = spancl::exchange_layout(comm, world.rank()).scaled(64);
  spancl::device_buffer<float> mine(rows.count(comm.rank()));
  spancl::device_buffer<float> all(rows.total());
  spancl::all_gather_v(comm, mine, all, rows);
  spancl::reduce_scatter_v(comm, all, mine, rows, spancl::sum);
  comm.synchronize();
}
