#pragma once

// Watches the library through MPI's profiling interface. One source file of a program includes it.

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <string>

namespace spy {

struct findings {
  std::map<std::string, int> calls;
  std::size_t longest = 0;  // the furthest byte of a buffer that any call was told about
};

inline findings seen;

/// While this is above 1, ranks that differ modulo it seem to be on different machines.
inline int machines = 1;

inline int size_of(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

inline void note(const char* name, int count, MPI_Datatype type) {
  int width = 0;
  MPI_Type_size(type, &width);
  ++seen.calls[name];
  seen.longest = std::max(seen.longest, static_cast<std::size_t>(count) * unsigned(width));
}

inline int end_of(const int* counts, const int* offsets, MPI_Comm comm) {
  return offsets[size_of(comm) - 1] + counts[size_of(comm) - 1];
}

}  // namespace spy

// NOLINTBEGIN(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)
int MPI_Isend(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request* request) {
  spy::note("MPI_Isend", count, type);
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  spy::note("MPI_Bcast", count, type);
  return PMPI_Bcast(data, count, type, root, comm);
}

int MPI_Reduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root,
               MPI_Comm comm) {
  spy::note("MPI_Reduce", count, type);
  return PMPI_Reduce(in, out, count, type, op, root, comm);
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
  spy::note("MPI_Allreduce", count, type);
  return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Allgatherv(const void* in, int count, MPI_Datatype in_type, void* out, const int* counts,
                   const int* offsets, MPI_Datatype type, MPI_Comm comm) {
  spy::note("MPI_Allgatherv", spy::end_of(counts, offsets, comm), type);
  if (in == MPI_IN_PLACE) ++spy::seen.calls["MPI_IN_PLACE"];
  return PMPI_Allgatherv(in, count, in_type, out, counts, offsets, type, comm);
}

int MPI_Reduce_scatter(const void* in, void* out, const int* counts, MPI_Datatype type, MPI_Op op,
                       MPI_Comm comm) {
  spy::note("MPI_Reduce_scatter", std::accumulate(counts, counts + spy::size_of(comm), 0), type);
  return PMPI_Reduce_scatter(in, out, counts, type, op, comm);
}

int MPI_Comm_split_type(MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm* part) {
  if (spy::machines == 1) return PMPI_Comm_split_type(comm, kind, key, info, part);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return PMPI_Comm_split(comm, rank % spy::machines, key, part);
}
// NOLINTEND(misc-definitions-in-headers, readability-inconsistent-declaration-parameter-name)
