#pragma once

#include <spancl/mpi/detail/arena.hpp>

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>

namespace SPANCL_NAMESPACE::detail::host {

/// Every rank's `own` in rank order, each padded to one length, in `room`. Empty unless both of
/// MPI's non-blocking collectives end in time, which `finishes(name, start, arguments...)` tells.
///
/// Two steps are needed anyway: a late rank passes the first even if the others have given up.
inline std::string_view gather_texts(MPI_Comm comm, arena& room, std::string_view own,
                                     const auto& finishes) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  auto longest = static_cast<int>(own.size());
  void* agreed = std::memcpy(room.reserve(sizeof longest), &longest, sizeof longest);
  if (!finishes("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, agreed, 1, MPI_INT, MPI_MAX))
    return {};
  std::memcpy(&longest, agreed, sizeof longest);
  const std::size_t bytes = static_cast<std::size_t>(longest) * static_cast<std::size_t>(size);
  char* all = reinterpret_cast<char*>(room.reserve(bytes));
  std::fill_n(all, bytes, '\0');
  own.copy(all + (std::ptrdiff_t{longest} * rank), own.size());
  const bool has_come = finishes("MPI_Iallgather", MPI_Iallgather, MPI_IN_PLACE, longest, MPI_BYTE,
                                 all, longest, MPI_BYTE);
  return {all, has_come ? bytes : 0};
}

}  // namespace SPANCL_NAMESPACE::detail::host
