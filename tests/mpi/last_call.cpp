// The ranks' last calls differ, and no call is left that could throw: last_call ENDING.

#include <spancl/mpi.hpp>

#include <string>
#include <vector>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const std::string ending = argv[1];
  auto comm = spancl::mpi::borrow(MPI_COMM_WORLD);
  const int rank = comm.rank();
  std::vector<int> data(8);
  if (ending.ends_with("window")) all_reduce(comm, data, spancl::sum);
  data.clear();  // so that the ranks do not meet in shared memory, where they would throw
  rank == 0 ? reduce(comm, data, spancl::sum, 0) : reduce(comm, data, spancl::maximum, 0);
  if (ending.starts_with("destroyed") || (ending.starts_with("mixed") && rank == 0)) comm = {};
  MPI_Finalize();
}
