#include <spancl/mpi.hpp>

#include <cstdio>

#if defined(CUDART_VERSION) || defined(NCCL_VERSION_CODE)
#error "the host backend must not include CUDA or NCCL"
#endif

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  {
    auto comm = spancl::mpi::borrow(MPI_COMM_WORLD);
    const int total = spancl::all_reduce_value(comm, comm.rank() + 1, spancl::sum);
    std::printf("rank %d of %d has %d\n", comm.rank(), comm.size(), total);
  }
  MPI_Finalize();
}
