// A file that only communicates, for its compile time.

#include <spancl/collectives.hpp>

#include <span>

void add_up(spancl::communicator_ref comm, std::span<float> values) {
  spancl::all_reduce(comm, values, spancl::sum);
}
