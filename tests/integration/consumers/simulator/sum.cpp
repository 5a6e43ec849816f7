// Raw NCCL, started through MPI: each rank adds its number plus one.
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>

namespace {

void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(result));
  std::exit(EXIT_FAILURE);
}

void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  std::fprintf(stderr, "%s\n", ncclGetErrorString(result));
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t comm = nullptr;
  check(cudaSetDevice(rank));
  check(ncclCommInitRank(&comm, size, id, rank));

  int value = rank + 1;
  void* on_device = nullptr;
  check(cudaMalloc(&on_device, sizeof value));
  check(cudaMemcpy(on_device, &value, sizeof value, cudaMemcpyHostToDevice));
  check(ncclAllReduce(on_device, on_device, 1, ncclInt, ncclSum, comm, nullptr));
  check(cudaMemcpy(&value, on_device, sizeof value, cudaMemcpyDeviceToHost));
  std::printf("rank %d of %d has %d\n", rank, size, value);

  check(cudaFree(on_device));
  check(ncclCommDestroy(comm));
  MPI_Finalize();
  return value == size * (size + 1) / 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
