// The program that the consumers build: every rank adds rank + 1, and checks the total.

#include <spancl/spancl.hpp>

#ifdef WITH_MPI
#include <spancl/mpi.hpp>
#endif
#ifdef WITH_YAML
#include <spancl/policies/yaml.hpp>
#endif

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--version") {
#ifdef SPANCL_LOAD_NCCL
    const int nccl = spancl::load_nccl();
#else
    int nccl = 0;
    ncclGetVersion(&nccl);
#endif
    std::printf("spancl %d, NCCL %d\n", SPANCL_VERSION_CODE, nccl);
    return nccl == NCCL_VERSION_CODE ? 0 : 1;  // One nccl.h can easily shadow another.
  }

#ifdef WITH_MPI
  int initialized = 0;
  MPI_Initialized(&initialized);  // Shows that MPI is linked.
#endif
#ifdef WITH_YAML
  auto comm = spancl::connect({}, spancl::fixed_stream{}, spancl::load_config("groups.yaml"));
#else
  auto comm = spancl::connect();
#endif

  spancl::device_buffer<int> value(1);
  int total = comm.rank() + 1;
  cudaMemcpy(value.data(), &total, sizeof total, cudaMemcpyHostToDevice);
  spancl::all_reduce(comm, value, spancl::sum);
  comm.synchronize();
  cudaMemcpy(&total, value.data(), sizeof total, cudaMemcpyDeviceToHost);

  std::printf("rank %d of %d has %d\n", comm.rank(), comm.size(), total);
  return total == comm.size() * (comm.size() + 1) / 2 ? 0 : 1;
}
