// Every part of the library, the opt-in ones too. The compatibility check links two copies of this
// file, which fails if a header defines something without `inline`.

#include <spancl/bootstrap/mpi.hpp>
#include <spancl/mpi.hpp>
#include <spancl/policies/yaml.hpp>
#include <spancl/spancl.hpp>

#ifdef EXPECTED_CUDA  // The machine's own headers must not shadow the ones under test.
static_assert(CUDART_VERSION == EXPECTED_CUDA && NCCL_MINOR == EXPECTED_NCCL_MINOR);
#endif

#ifdef WITH_MAIN
int main() {
  auto comm = spancl::connect();
  spancl::device_buffer<float> values(1);
  spancl::all_reduce(comm, values, spancl::sum);
  comm.synchronize();
}
#endif
