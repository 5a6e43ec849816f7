#include "communication.hpp"

#include <spancl/adapters/dlpack.hpp>
#include <spancl/spancl.hpp>

static_assert(spancl::buffer<DLTensor>);

census take_census() {
  auto comm = spancl::connect();
  return {comm.rank(), comm.size(), spancl::all_reduce_value(comm, comm.rank() + 1, spancl::sum)};
}
